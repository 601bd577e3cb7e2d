"""Stands in for tensors saved from a model. Usage: make_data.py ROWS COLS"""

import sys

import torch
from safetensors.torch import save_file

rows, cols = map(int, sys.argv[1:])
tensors = {"x": 3 * torch.randn(rows, cols), "weight": 1 + torch.randn(cols) / 10}
save_file({name: tensor.bfloat16() for name, tensor in tensors.items()}, "batch.safetensors")
