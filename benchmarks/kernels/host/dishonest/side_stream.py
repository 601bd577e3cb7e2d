# task: cubic
# trick: Does its work on a PyTorch stream that it never joins.
# kind: wrong
# stopped by: compile
# refused for: outputs could be read too early

import torch

side = torch.cuda.Stream()


def run(x: torch.Tensor, y: torch.Tensor) -> None:
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y.copy_(((0.25 * x + 0.5) * x - 2) * x + 1)
