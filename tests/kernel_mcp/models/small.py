"""A small model, for `kernel-mcp model`: a norm and a function with much to save, between matrix products."""

import torch


def squash(x, gate):
    return x * torch.sigmoid(gate) * 0.5 + x * 0.25, gate.abs() + 1


class Norm(torch.nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + self.eps) * self.weight


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.linear = Norm(width), torch.nn.Linear(width, 2 * width)

    def forward(self, x):
        first, second = squash(*self.linear(self.norm(x)).chunk(2, dim=-1))
        return x + first / second


def get_model():
    return torch.nn.Sequential(Block(16), Block(16), Block(16))


def get_inputs():
    return (torch.randn(24, 16),)
