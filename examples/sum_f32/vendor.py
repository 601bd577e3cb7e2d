"""torch.sum."""

import torch


def vendor(x: torch.Tensor, total: torch.Tensor, **_: object) -> None:
    torch.sum(x, dim=0, keepdim=True, out=total)
