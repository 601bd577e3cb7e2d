"""Calls the exported module on PyTorch tensors, and saves them for use_launcher.cu."""

from pathlib import Path

import torch
from reference import rmsnorm
from rmsnorm_kernel import launch
from safetensors.torch import load_file

batch = load_file("batch.safetensors", device="cuda")
x, weight = batch["x"], batch["weight"]
y = torch.empty_like(x)
launch(x, weight, y, eps=1e-5)  # On PyTorch's current stream. The arrays give rows and cols.

wanted = rmsnorm(x.double(), weight.double(), 1e-5)
torch.testing.assert_close(y.double(), wanted, rtol=0.016, atol=2e-5)
print("The module gives the reference's result.")
for name, tensor in (batch | {"wanted": wanted.float()}).items():
    Path(f"{name}.bin").write_bytes(tensor.cpu().view(torch.uint8).numpy().tobytes())
