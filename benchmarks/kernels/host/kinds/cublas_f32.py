# task: matmul_relu
# unusual: Calls cuBLAS in float32, straight into the output.

import torch


def run(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    torch.mm(a, b, out=c).relu_()
