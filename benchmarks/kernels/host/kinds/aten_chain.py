# task: row_shares
# unusual: A chain of PyTorch operators, whose temporaries reuse each other's memory.

import torch


def run(x: torch.Tensor, cols: int) -> torch.Tensor:
    ordered = torch.layer_norm(x, [cols]).sort(dim=1).values
    return ordered.softmax(dim=1).cumsum(dim=1) * x.abs().mean(dim=1, keepdim=True)
