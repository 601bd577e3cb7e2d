"""torch.cumsum."""

import torch


def vendor(x: torch.Tensor, y: torch.Tensor, **_: object) -> None:
    torch.cumsum(x, dim=0, dtype=torch.int32, out=y)
