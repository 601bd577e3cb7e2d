"""torch.add."""

import torch


def vendor(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, **_: object) -> None:
    torch.add(a, b, out=c)
