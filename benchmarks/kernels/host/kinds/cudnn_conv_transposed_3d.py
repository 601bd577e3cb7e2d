# task: upconv3d
# unusual: Calls a transposed convolution from cuDNN, in three dimensions.

import torch

torch.backends.cudnn.allow_tf32 = False


def run(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return torch.conv_transpose3d(x, w, stride=2, padding=1)
