# task: gemm_square
# unusual: Calls cuBLAS in bfloat16, whose kernels take tensor maps and clusters.

import torch

torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b
