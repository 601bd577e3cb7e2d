"""cuBLAS, through torch.matmul.

This is true float32: PyTorch leaves TF32 off for matrix products unless it is asked.
"""

import torch


def vendor(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, **_: object) -> None:
    torch.matmul(a, b, out=c)
