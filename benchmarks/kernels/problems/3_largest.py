"""A problem of 17.2 GB whose answer, for the values that it draws, is its input."""

import torch
from torch import nn

batch_size = 4096
columns = 524288


class Model(nn.Module):
    def forward(self, rows):
        return rows.abs()


def get_inputs():
    return [torch.rand(batch_size, columns)]


def get_init_inputs():
    return []
