# task: cubic
# unusual: Works out half of its terms on a PyTorch stream, which it forks and joins.

import torch

side = torch.cuda.Stream()


def run(x: torch.Tensor) -> torch.Tensor:
    caller = torch.cuda.current_stream()
    side.wait_stream(caller)
    with torch.cuda.stream(side):
        high = (0.25 * x + 0.5) * x * x
    low = 1 - 2 * x
    caller.wait_stream(side)
    return high + low
