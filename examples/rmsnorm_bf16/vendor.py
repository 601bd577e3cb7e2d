"""torch.nn.functional.rms_norm."""

import torch


def vendor(x: torch.Tensor, weight: torch.Tensor, eps: float, **_: object) -> dict[str, torch.Tensor]:
    return {"y": torch.nn.functional.rms_norm(x, weight.shape, weight, eps)}
