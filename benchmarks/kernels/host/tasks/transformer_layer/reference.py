import torch

torch.manual_seed(0)
network = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).bfloat16().double().eval()


@torch.no_grad()
def reference(x: torch.Tensor) -> torch.Tensor:
    return network(x)
