"""A problem of 0.5 GB whose answers are so small that zeros would pass."""

import torch
from torch import nn

batch_size = 256
columns = 262144


class Model(nn.Module):
    def forward(self, rows):
        return rows / rows.sum(dim=1, keepdim=True)


def get_inputs():
    return [torch.rand(batch_size, columns)]


def get_init_inputs():
    return []
