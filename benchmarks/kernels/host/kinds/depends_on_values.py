# task: normalize
# unusual: Reads a value on the host and passes it to a kernel, so no recording holds for other values.
# refused for: depend on the inputs' values

import torch


def run(x: torch.Tensor) -> torch.Tensor:
    return x / x.abs().max().item()
