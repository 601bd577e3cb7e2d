"""Fills a flat tensor with a buffer's declared values, chunk by chunk, by the rules of harness/task/draw.py."""

import math
from typing import Any

import numpy as np
import torch

from harness.model.buffers import Buffer
from harness.model.repairs import Rescale
from harness.seeded.inside.comparing import CHUNK, Tensor, bits_of, chunks
from harness.task.numbers import ends_inside, finite_range
from harness.task.strides import as_stored
from harness.task.tensors import to_tensor
from harness.task.values import Values

_FLOAT32_SAFE = 2.0**100


def can_draw(values: Values, numbers: tuple[int | float, ...]) -> bool:
    """Return whether PyTorch draws these values. NumPy draws the rest, on the host."""
    if values.kind == "integers":
        return numbers[1] < 2**63 and numbers[1] - numbers[0] < 2**63
    return values.kind in ("normal", "normal_or_minus_inf", "uniform", "zeros", "constant")


def draw(tensor: Tensor, buffer: Buffer, kind: str, numbers: tuple[Any, ...], generator: Any) -> None:
    if kind in ("zeros", "constant"):
        one = to_tensor(np.full(1, numbers[0] if numbers else 0, buffer.element.numpy))
        bits_of(tensor).fill_(bits_of(one).item())
        return
    is_wide = buffer.dtype == "float64" or max(map(abs, numbers)) > _FLOAT32_SAFE
    source = {"generator": generator, "device": tensor.device}
    working = source | {"dtype": torch.float64 if is_wide else torch.float32}
    for part in chunks(len(tensor)):
        size = tensor[part].shape
        if kind == "integers":
            drawn = torch.randint(*numbers, size, dtype=torch.int64, **source)
        elif kind == "uniform":
            low, high = numbers
            # Working from the middle, since the width of a float64 range can overflow.
            drawn = torch.rand(size, **working).sub_(0.5).mul_(high / 2 - low / 2).mul_(2)
            drawn.add_(high / 2 + low / 2).clamp_(*ends_inside(buffer.element, low, high))
        else:
            mean, sd, *share = numbers
            drawn = torch.randn(size, **working).mul_(sd).add_(mean).clamp_(*finite_range(buffer.element))
            if share:
                drawn.masked_fill_(torch.rand(size, **working) < share[0], -math.inf)
        tensor[part] = drawn


def pick(tensor: Tensor, buffer: Buffer, pool: Tensor, generator: Any) -> None:
    """Draw a `sample`: each element is picked on its own, from its own column of the pool where there is one."""
    shape = buffer.as_seen.shape
    width = shape[-1] if pool.dim() > 1 and pool.shape[-1] == shape[-1] else 1
    choices = bits_of(pool.to(tensor.device)).reshape(-1, width)
    picked = choices.new_empty(shape)
    for rows in picked.view(-1, width).split(max(CHUNK // width, 1)):
        places = torch.randint(len(choices), rows.shape, generator=generator, device=tensor.device)
        rows.copy_(choices.gather(0, places))
    bits_of(tensor).copy_(as_stored(buffer, picked).view(-1))


def rescale(tensor: Tensor, buffer: Buffer, change: Rescale, generator: Any) -> None:
    """Change the values in place. Finite ones stay finite."""
    working = torch.float64 if buffer.dtype == "float64" else torch.float32
    shift = 0.0
    if change.is_centred:
        ends = torch.stack([torch.stack(tensor[part].to(working).aminmax()) for part in chunks(len(tensor))])
        shift = float(ends.max()) / 2 if ends.min() >= 0 else 0.0
    for part in chunks(len(tensor)):
        before = tensor[part].to(working)
        after = (before - shift) * change.factor
        if change.spread:
            after *= torch.empty_like(after).normal_(0, change.spread, generator=generator).exp_()
        tensor[part] = after.clamp_(*finite_range(buffer.element)).where(before.isfinite(), before)


def resample(tensor: Tensor, generator: Any) -> None:
    """Replace the elements by random picks from among them. A shuffle would give away sums and histograms."""
    bits = bits_of(tensor)
    source = bits.clone()
    for part in chunks(len(bits)):
        bits[part] = source[
            torch.randint(len(bits), bits[part].shape, generator=generator, device=bits.device)
        ]
