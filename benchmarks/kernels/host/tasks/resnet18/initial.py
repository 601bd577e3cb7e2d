# task: resnet18
# unusual: A whole convolutional network, whose weights are in memory of its own.

import torch
import torchvision

torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)  # The weights are drawn on the CPU, as the reference draws them.
network = torchvision.models.resnet18().cuda().eval()


def run(x: torch.Tensor) -> torch.Tensor:
    return network(x)
