"""A small problem with weights, in KernelBench's form."""

import torch
from torch import nn

batch_size = 64


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, channels, 3), nn.GroupNorm(4, channels), nn.GELU())

    def forward(self, images):
        return self.layers(images)


def get_inputs():
    return [torch.rand(batch_size, 3, 64, 64)]


def get_init_inputs():
    return [16]
