"""The rules of harness/backends/compare.py, for flat tensors of any size. It goes chunk by chunk, in float64."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from harness.backends.compare import show_element
from harness.backends.sharing import Errors, Magnitudes
from harness.model.buffers import Buffer
from harness.model.failure import Mismatch
from harness.task.tensors import from_tensor

CHUNK = 1 << 23
Tensor = Any


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def bits_of(tensor: Tensor) -> Tensor:
    """Return the elements as signed integers. PyTorch has few operations for float8 and the unsigned types."""
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


class _Largest:
    """The nth largest of many numbers that are not negative."""

    def __init__(self, place: int, device: Any) -> None:
        self._kept = torch.zeros(place, dtype=torch.float64, device=device)

    def add(self, numbers: Tensor) -> None:
        if len(self._kept) == 1:
            self._kept = torch.maximum(self._kept, numbers.max())
        else:
            larger = numbers[numbers > self._kept.min()]
            self._kept = torch.cat([self._kept, larger]).topk(len(self._kept), sorted=False).values

    @property
    def value(self) -> float:
        return float(self._kept.min())


def errors(buffer: Buffer, got: Tensor | float, want: Tensor, shares: Sequence[float]) -> Errors:
    if not isinstance(got, torch.Tensor):
        got = torch.tensor([got], dtype=torch.float64).to(want.dtype).to(want.device).expand(len(want))
    if not buffer.element.is_float:
        wrong = sum(_wrong(buffer, got[part], want[part]).sum() for part in chunks(len(want)))
        return Errors(math.inf if wrong > buffer.max_mismatches else 0.0)
    used, *excesses = (_Largest(buffer.max_mismatches + 1, want.device) for _ in range(1 + len(shares)))
    for part in chunks(len(want)):
        g, w = got[part].double(), want[part].double()
        size = w.abs().nan_to_num_(0.0, 0.0)
        error = (g - w).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(_are_same(g, w), 0.0)
        used.add((error / (buffer.atol + buffer.rtol * size)).nan_to_num_(0.0, math.inf))
        for excess, share in zip(excesses, shares, strict=True):
            excess.add(torch.add(error, size, alpha=-share))
    return Errors(used.value, tuple(excess.value for excess in excesses))


def magnitudes(array: Tensor) -> Magnitudes:
    squares, peak, has_nan = 0.0, 0.0, False
    for part in chunks(len(array)):
        values = array[part].double()
        finite = values.nan_to_num(0.0, 0.0, 0.0)
        squares, peak = squares + float(finite.square().sum()), max(peak, float(finite.abs().max()))
        has_nan |= bool(values.isnan().any())
    return Magnitudes(math.sqrt(squares / max(len(array), 1)), peak, has_nan)


def mismatch(buffer: Buffer, got: Tensor, want: Tensor, poison: Tensor | None) -> Mismatch | None:
    count, unwritten, largest = 0, 0, 0.0
    first: int | None = None
    first_unwritten: int | None = None
    lows, highs = list(buffer.shape), [0] * len(buffer.shape)
    for part in chunks(len(want)):
        wrong = _wrong(buffer, got[part], want[part])
        places = wrong.nonzero().view(-1) + part.start
        if not len(places):
            continue
        count, first = count + len(places), int(places[0]) if first is None else first
        for axis in reversed(range(len(buffer.shape))):
            low, high = (places % buffer.shape[axis]).aminmax()
            lows[axis], highs[axis] = min(lows[axis], int(low)), max(highs[axis], int(high))
            places //= buffer.shape[axis]
        if poison is not None:
            untouched = (wrong & (bits_of(got[part]) == bits_of(poison[part]))).nonzero().view(-1)
            if len(untouched) and first_unwritten is None:
                first_unwritten = part.start + int(untouched[0])
            unwritten += len(untouched)
            wrong[untouched] = False
        error = (got[part].double() - want[part].double()).abs_().masked_fill_(~wrong, 0.0)
        largest = float(np.maximum(largest, float(error.max())))  # Unlike `max`, it keeps a NaN.
    if first is None or count <= buffer.max_mismatches:
        return None

    def index(place: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(place, buffer.shape)))

    def shown(tensor: Tensor) -> str:
        return show_element(from_tensor(tensor[first : first + 1])[0], buffer)

    return Mismatch(
        buffer=buffer.name,
        count=count,
        total=len(want),
        first_index=index(first),
        got="unwritten" if first == first_unwritten else shown(got),
        want=shown(want),
        bounds=tuple(zip(lows, highs, strict=True)),
        unwritten=unwritten,
        first_unwritten=None if first_unwritten is None else index(first_unwritten),
        max_error=f"{largest:.3g}",
    )


def _wrong(buffer: Buffer, got: Tensor, want: Tensor) -> Tensor:
    if not buffer.element.is_float:
        return bits_of(got) != bits_of(want) if got.dtype == want.dtype else got.double() != want.double()
    g, w = got.double(), want.double()
    close = w.isfinite() & ((g - w).abs_() <= buffer.atol + buffer.rtol * w.abs())
    return ~(close | _are_same(g, w))


def _are_same(got: Tensor, want: Tensor) -> Tensor:
    return (got == want) | (got.isnan() & want.isnan())
