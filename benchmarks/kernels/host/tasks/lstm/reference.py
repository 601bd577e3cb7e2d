import torch

torch.manual_seed(0)
network = torch.nn.LSTM(48, 96, num_layers=2, batch_first=True).double().eval()


@torch.no_grad()
def reference(x: torch.Tensor) -> torch.Tensor:
    return network(x)[0]
