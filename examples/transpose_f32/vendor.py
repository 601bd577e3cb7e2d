"""Tensor.copy_ of a transposed view."""

import torch


def vendor(x: torch.Tensor, y: torch.Tensor, **_: object) -> None:
    y.copy_(x.T)
