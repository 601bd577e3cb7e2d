import torch
import torchvision

torch.manual_seed(0)
network = torchvision.models.resnet18().double().eval()


@torch.no_grad()
def reference(x: torch.Tensor) -> torch.Tensor:
    return network(x)
