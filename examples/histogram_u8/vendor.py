"""torch.histc.

bincount would stop to send the largest value to the host; histc with a fixed range does not.
It counts in its input's type: a byte would overflow, and float32 is exact up to 2^24 in a bin.
"""

import torch


def vendor(data: torch.Tensor, counts: torch.Tensor, **_: object) -> None:
    counts.copy_(torch.histc(data.float(), bins=256, min=0, max=256))
