# task: cubic
# unusual: Returns a view that starts three elements into a tensor which it keeps between calls.

import functools

import torch


@functools.cache
def padded(n: int) -> torch.Tensor:
    return torch.zeros(n + 8, device="cuda")


def run(x: torch.Tensor, n: int) -> torch.Tensor:
    return torch.add(((0.25 * x + 0.5) * x - 2) * x, 1, out=padded(n)[3 : 3 + n])
