# task: conv2d
# unusual: Calls a convolution from cuDNN.

import torch

torch.backends.cudnn.allow_tf32 = False


def run(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return torch.conv2d(x, w, padding=1)
