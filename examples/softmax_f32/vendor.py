"""torch.softmax."""

import torch


def vendor(x: torch.Tensor, **_: object) -> dict[str, torch.Tensor]:
    return {"y": torch.softmax(x, dim=1)}
