# task: gemm_deep
# unusual: Calls cuBLAS on a shape for which it splits the sums over a workspace.

import torch

torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b
