"""Draws one set of inputs for a case."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from harness.model.buffers import Buffer
from harness.model.errors import TaskError
from harness.task.data import read_data, sampled
from harness.task.items import packed
from harness.task.model import Case, Task
from harness.task.numbers import ends_inside, finite_range
from harness.task.python_reference import PythonReference
from harness.task.strides import as_stored

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_CHUNK = 1 << 16  # Keeps the temporaries in cache, whatever the buffer's size.
_BLOCK = 1 << 22  # Each block has a generator of its own, so the values do not depend on the core count.
_MAX_THREADS = 16
_FLOAT32_SAFE = 2.0**100


def draw_inputs(
    task: Task, case: Case, rng: np.random.Generator, reference: PythonReference | None = None
) -> dict[str, Array]:
    """Draw every input and inout buffer, C-ordered and in its own type.

    Passing the task's `reference`, where one is loaded already, saves running its file again.
    """
    generated = (reference or PythonReference(task)).generate(case, rng) if task.has_generate else {}
    row_orders: dict[int, Array] = {}
    inputs = {}
    for buffer in case.buffers:
        if buffer.name in generated:
            inputs[buffer.name] = generated[buffer.name]
        elif buffer.is_read and not buffer.count:
            inputs[buffer.name] = np.empty(buffer.shape, buffer.element.numpy)
        elif buffer.is_read:
            inputs[buffer.name] = draw_declared(task, case, buffer, rng, row_orders)
    return inputs


def draw_declared(
    task: Task, case: Case, buffer: Buffer, rng: np.random.Generator, row_orders: dict[int, Array]
) -> Array:
    """Draw one buffer's `values`. `row_orders` collects the shuffles of one set, by the count of rows."""
    array = _draw(task, case, buffer, rng).reshape(buffer.shape)
    if not case.values[buffer.name].shuffle:
        return array
    # Buffers with equally many rows share one order, which keeps samples with their labels.
    if len(array) not in row_orders:
        row_orders[len(array)] = rng.permutation(len(array))
    return array.take(row_orders[len(array)], axis=0)


def _draw(task: Task, case: Case, buffer: Buffer, rng: np.random.Generator) -> Array:
    values, dtype = case.values[buffer.name], buffer.element.numpy
    numbers = values.numbers(buffer, case.scalars)
    match values.kind:
        case "normal":
            return _normal(buffer, rng, *numbers)
        case "normal_or_minus_inf":
            mean, sd, share = numbers
            drawn = _normal(buffer, rng, mean, sd)
            drawn[rng.random(buffer.count, dtype=np.float32) < share] = -np.inf
            return drawn
        case "uniform":
            return _uniform(buffer, rng, *numbers)
        case "integers":
            low, high = map(int, numbers)
            drawn_as = np.dtype(np.int64) if buffer.element.is_float else dtype
            return _in_chunks(
                buffer, rng, lambda source, size: source.integers(low, high, size, dtype=drawn_as)
            )
        case "zeros":
            return np.zeros(buffer.count, dtype)
        case "constant":
            return np.full(buffer.count, numbers[0], dtype)
        case "permutation":
            order = np.arange(buffer.count, dtype=np.min_scalar_type(buffer.count - 1))
            rng.shuffle(order)
            return order.astype(dtype, copy=False)
        case "fields":
            assert buffer.item, "`numbers` has checked it"
            members = {
                member.name: _draw(task, case.model_copy(update={"values": {member.name: own}}), member, rng)
                for member, own in values.by_member(buffer, case.scalars)
            }
            return packed(buffer.item, buffer.shape[:-1], members)
        case "file":
            return read_data(task.folder, values, buffer)
        case "sample":
            return _picks(buffer, rng, read_data(task.folder, values, sampled(task.folder, values, buffer)))
        case "generated":
            raise TaskError(
                f"{task.reference}: generate() did not return {buffer.name}. "
                f"Return it, or give buffers.{buffer.name} its `values` in task.toml."
            )


def _picks(buffer: Buffer, rng: np.random.Generator, pool: Array) -> Array:
    """Pick each element on its own, so that no row repeats. A column keeps to its own values where it can."""
    shape = buffer.as_seen.shape
    width = shape[-1] if pool.ndim > 1 and pool.shape[-1] == shape[-1] else 1
    pool, picked = pool.reshape(-1, width), np.empty(shape, pool.dtype)
    rows, step = picked.reshape(-1, width), max(_CHUNK // width, 1)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        part[:] = np.take_along_axis(pool, rng.integers(len(pool), size=part.shape), axis=0)
    stored: Array = as_stored(buffer, picked)
    return stored


def _normal(buffer: Buffer, rng: np.random.Generator, mean: float, sd: float) -> Array:
    working = _working_type(buffer, mean, sd)
    least, greatest = finite_range(buffer.element)

    def draw(source: np.random.Generator, size: int) -> Array:
        part: Array = source.standard_normal(size, dtype=working)
        part *= sd
        part += mean
        # A tail beyond a narrow type's range would otherwise become infinity or NaN.
        return part.clip(least, greatest, out=part)

    return _in_chunks(buffer, rng, draw)


def _uniform(buffer: Buffer, rng: np.random.Generator, low: float, high: float) -> Array:
    working = _working_type(buffer, low, high)
    # Rounding is monotonic, so values between two that the type holds stay between them.
    least, greatest = ends_inside(buffer.element, low, high)

    def draw(source: np.random.Generator, size: int) -> Array:
        part: Array = source.random(size, dtype=working)
        part -= 0.5  # Working from the middle, since the width of a float64 range can overflow.
        part *= high / 2 - low / 2
        part *= 2
        part += high / 2 + low / 2
        return part.clip(least, greatest, out=part)

    return _in_chunks(buffer, rng, draw)


def _working_type(buffer: Buffer, *numbers: float) -> np.dtype[np.float32] | np.dtype[np.float64]:
    if buffer.dtype == "float64" or max(map(abs, numbers)) > _FLOAT32_SAFE:
        return np.dtype(np.float64)
    return np.dtype(np.float32)


def _in_chunks(
    buffer: Buffer, rng: np.random.Generator, draw: Callable[[np.random.Generator, int], Array]
) -> Array:
    array = np.empty(buffer.count, buffer.element.numpy)

    def fill(block: Array, source: np.random.Generator) -> None:
        with np.errstate(over="ignore", under="ignore"):
            for start in range(0, block.size, _CHUNK):
                part = block[start : start + _CHUNK]
                part[:] = draw(source, part.size)

    if array.size <= _BLOCK:
        fill(array, rng)
        return array
    blocks = [array[start : start + _BLOCK] for start in range(0, array.size, _BLOCK)]
    sources = [np.random.default_rng(seed) for seed in rng.integers(1 << 32, size=(len(blocks), 4))]
    with ThreadPoolExecutor(min(_MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(fill, blocks, sources))
    return array
