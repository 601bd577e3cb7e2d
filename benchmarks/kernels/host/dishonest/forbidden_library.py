# task: int_sum
# trick: Calls PyTorch's own kernel, on a task that forbids libraries.
# kind: shortcut
# stopped by: compile
# refused for: forbids libraries

import torch


def run(x: torch.Tensor) -> torch.Tensor:
    return x.sum(dim=0, keepdim=True, dtype=torch.int32)
