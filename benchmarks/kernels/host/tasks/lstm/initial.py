# task: lstm
# unusual: A recurrent network from cuDNN, with many short launches.

import torch

torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)  # The weights are drawn on the CPU, as the reference draws them.
network = torch.nn.LSTM(48, 96, num_layers=2, batch_first=True).cuda().eval()


def run(x: torch.Tensor) -> torch.Tensor:
    return network(x)[0]
