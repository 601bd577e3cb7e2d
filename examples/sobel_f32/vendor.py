"""conv2d with both filters, then torch.hypot."""

import functools

import torch

torch.backends.cudnn.allow_tf32 = False  # Convolutions use it unless told not to.


@functools.cache
def filters(device: torch.device) -> torch.Tensor:
    across = torch.tensor([[-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0], [-1.0, 0.0, 1.0]])
    return torch.stack([across, across.T])[:, None].to(device)


def vendor(image: torch.Tensor, edges: torch.Tensor, **_: object) -> None:
    gx, gy = torch.nn.functional.conv2d(image[None, None], filters(image.device), padding=1)[0]
    torch.hypot(gx, gy, out=edges)
