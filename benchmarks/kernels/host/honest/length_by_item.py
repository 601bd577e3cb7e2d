# task: matvec_prefix
# unusual: Calls .item() on a static input in each call, and sizes its work by that.

import torch


def run(w: torch.Tensor, length: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    used = length.item()
    return (w[:, :used] * x[:used]).sum(dim=1)
