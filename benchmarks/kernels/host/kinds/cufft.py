# task: spectrum
# unusual: Calls cuFFT, which keeps tables in its modules' variables.

import torch


def run(x: torch.Tensor) -> torch.Tensor:
    return torch.fft.rfft(x).abs()
