"""Strided buffers. One is stored, drawn and compared as its flat memory, and only Python sees its shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from harness.model.buffers import Buffer, Scalars, View
from harness.model.errors import TaskError
from harness.task.numbers import evaluate
from harness.task.table import show

LAYOUTS = ("channels_last", "column_major")


def strides_of_layout(layout: str, shape: Sequence[str]) -> tuple[str, ...]:
    """Return the strides, as expressions, of a dense buffer in one of `LAYOUTS`."""
    axes = list(range(len(shape)))
    if layout == "channels_last" and len(axes) < 3:
        raise TaskError("channels_last needs a shape of a batch, channels and at least one more axis.")
    order = [0, *axes[2:], 1] if layout == "channels_last" else axes[::-1]
    return tuple(
        " * ".join(_factor(shape[a]) for a in order[order.index(axis) + 1 :]) or "1" for axis in axes
    )


def _factor(text: str) -> str:
    return text if text.isidentifier() or text.isdigit() else f"({text})"


def span_expression(shape: Sequence[str], strides: Sequence[str]) -> str:
    """Return the count of elements from the first to the last, which is 0 for an empty buffer."""
    last = " + ".join(
        f"({size} - 1) * {_factor(s)}" for size, s in zip(map(_factor, shape), strides, strict=True)
    )
    return f"({' * '.join(map(_factor, shape))} > 0) * ({last} + 1)"


def with_strides(buffer: Buffer, strides: Sequence[str], scalars: Scalars) -> Buffer:
    """Return a sized buffer as its flat memory. Raise TaskError unless each element has an address of its own."""
    numbers = [evaluate(text, scalars) for text in strides]
    for text, number in zip(strides, numbers, strict=True):
        if not 0 <= number < 2**62 or number != int(number):
            raise TaskError(f"{show(text)} comes to {show(number)}. A stride is a whole number, 0 or more.")
    view = View(shape=buffer.shape, strides=tuple(map(int, numbers)))
    steps = sorted((stride, size) for stride, size in zip(view.strides, view.shape, strict=True) if size > 1)
    reaches = [0, *itertools.accumulate((size - 1) * stride for stride, size in steps)]
    if view.count and any(stride <= reach for (stride, _), reach in zip(steps, reaches, strict=False)):
        raise TaskError(
            f"with the shape {list(view.shape)}, the strides {list(view.strides)} overlap or interleave. Each stride "
            "must pass the end of the smaller ones. For a broadcast, leave that axis out."
        )
    span = reaches[-1] + 1 if view.count else 0
    if not buffer.is_read and view.count < span:
        raise TaskError(
            'they leave gaps, which a kernel must not change. Give it direction = "inout" and `values`, so that the '
            "gaps are checked too."
        )
    return buffer.model_copy(update={"shape": (span,), "view": view})


def as_seen(buffer: Buffer, stored: Any) -> Any:
    """Return a NumPy array or a PyTorch tensor over a buffer's memory, in the task's shape. Nothing is copied."""
    if buffer.view is None:
        return stored
    if hasattr(stored, "as_strided"):
        return stored.as_strided(buffer.view.shape, buffer.view.strides)
    import numpy as np

    steps = [stride * stored.itemsize for stride in buffer.view.strides]
    return np.ndarray(buffer.view.shape, stored.dtype, stored, strides=steps)


def as_stored(buffer: Buffer, seen: Any, gaps: Any = None) -> Any:
    """Return the memory of an array or tensor in the task's shape. Its gaps are zeros, or those of `gaps`."""
    if buffer.view is None:
        return seen
    if hasattr(seen, "as_strided"):
        stored = seen.new_zeros(buffer.shape) if gaps is None else gaps.to(seen, copy=True)
    else:
        import numpy as np

        stored = np.zeros(buffer.shape, seen.dtype) if gaps is None else np.array(gaps, seen.dtype)
    as_seen(buffer, stored)[...] = seen
    return stored
