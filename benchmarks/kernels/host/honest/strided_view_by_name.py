# task: cubic
# unusual: Takes its arguments as keywords, and returns a strided view in a dictionary.

import torch


def run(**arguments: torch.Tensor) -> dict[str, torch.Tensor]:
    x = arguments["x"]
    return {"y": torch.stack([x, ((0.25 * x + 0.5) * x - 2) * x + 1], dim=1)[:, 1]}
