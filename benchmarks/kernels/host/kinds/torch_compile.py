# task: matmul_relu
# unusual: Leaves its kernels to torch.compile.

import torch


@torch.compile(dynamic=False)
def matmul_relu(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a @ b).relu()


def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return matmul_relu(a, b)
