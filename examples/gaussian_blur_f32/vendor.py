"""conv2d, once along each axis."""

import functools

import torch
from torch.nn.functional import conv2d

RADIUS = 4

torch.backends.cudnn.allow_tf32 = False  # Convolutions use it unless told not to.


@functools.cache
def weights(sigma: float, device: torch.device) -> torch.Tensor:
    offsets = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float64)
    return torch.softmax(-0.5 * (offsets / sigma) ** 2, dim=0).to(device, torch.float32)


def vendor(image: torch.Tensor, sigma: float, **_: object) -> dict[str, torch.Tensor]:
    taps = weights(sigma, image.device)
    across = conv2d(image[None, None], taps.view(1, 1, 1, -1), padding=(0, RADIUS))
    return {"blurred": conv2d(across, taps.view(1, 1, -1, 1), padding=(RADIUS, 0))[0, 0]}
