# task: transformer_layer
# unusual: The fused encoder layer of PyTorch, in bfloat16.

import torch

torch.manual_seed(0)  # The weights are drawn on the CPU, as the reference draws them.
network = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).bfloat16().cuda().eval()


def run(x: torch.Tensor) -> torch.Tensor:
    return network(x)
