"""cuBLAS, through torch.matmul."""

import torch

torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False  # The task sums in float32.


def vendor(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, **_: object) -> None:
    torch.matmul(a, b.T, out=c)
