"""Compares outputs with the reference's, and says where they differ. Answers on the device are compared there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.interface import Workload
from harness.backends.sharing import DeviceArray
from harness.model.buffers import ANY_FINITE_ERROR, Buffer, ValueSet
from harness.model.errors import TaskError
from harness.model.failure import Failure, Mismatch

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_CHUNK = 1 << 15  # Keeps the float64 temporaries in cache, whatever the buffer's size.


def wrong_elements(buffer: Buffer, got: Array, want: Array) -> Array:
    """Return a mask of the elements outside the buffer's tolerance."""
    if not buffer.element.is_float:
        if got.dtype == want.dtype == np.bool_:  # A byte that is neither 0 nor 1 is not a right answer.
            return np.asarray(got.view(np.uint8) != want.view(np.uint8))
        return np.asarray(got != want)
    wrong = np.empty(got.size, bool)
    with np.errstate(all="ignore"):
        for part, g, w in in_float64(got, want):
            close = np.isfinite(w) & (np.abs(g - w) <= buffer.atol + buffer.rtol * np.abs(w))
            wrong[part] = ~(close | _are_same(g, w))
    return wrong.reshape(got.shape)


def tolerance_used(buffer: Buffer, got: Array, want: Array) -> float:
    """Return the largest error as a share of its element's tolerance, once `max_mismatches` are excused."""
    if isinstance(want, DeviceArray):
        return want.keeper.errors(buffer, got, want).used
    if not buffer.element.is_float:
        return math.inf if wrong_elements(buffer, got, want).sum() > buffer.max_mismatches else 0.0
    kept = buffer.max_mismatches + 1
    worst = np.zeros(kept)
    with np.errstate(all="ignore"):
        for _, g, w in in_float64(got, want):
            shares = np.abs(g - w) / (buffer.atol + buffer.rtol * np.abs(w))
            if not shares.max() <= worst[0]:  # Also taken for a NaN.
                shares = np.where(_are_same(g, w), 0.0, np.nan_to_num(shares, nan=math.inf, posinf=math.inf))
                worst = np.sort(np.partition(np.concatenate([worst, shares]), -kept)[-kept:])
    return float(worst[0])


def find_mismatch(buffer: Buffer, got: Array, want: Array, poison: Array | None = None) -> Mismatch | None:
    """Describe how one output is wrong, or return None if it passes.

    `poison` is what the buffer held before the run. A wrong element that still holds it was never written.
    """
    if isinstance(want, DeviceArray):
        return want.keeper.mismatch(buffer, got, want, poison)
    wrong = wrong_elements(buffer, got, want)
    unwritten = np.zeros_like(wrong)
    if poison is not None:
        bits = f"u{got.itemsize}"
        unwritten = wrong & (got.view(bits) == poison.view(bits))
    count = int(wrong.sum())
    if count <= buffer.max_mismatches:
        return None
    first = _first(wrong)
    written = wrong & ~unwritten
    with np.errstate(all="ignore"):
        errors = np.abs(got[written].astype(np.float64) - want[written].astype(np.float64))
    return Mismatch(
        buffer=buffer.name,
        count=count,
        total=got.size,
        first_index=first,
        got="unwritten" if unwritten[first] else show_element(got[first], buffer),
        want=show_element(want[first], buffer),
        bounds=tuple(_extent(wrong, axis) for axis in range(wrong.ndim)),
        unwritten=int(unwritten.sum()),
        first_unwritten=_first(unwritten) if unwritten.any() else None,
        max_error=f"{errors.max(initial=0):.3g}",
    )


def check_outputs(
    workload: Workload, values: ValueSet, outputs: Mapping[str, Array], poison: Mapping[str, Array]
) -> Failure | None:
    """Compare every expected output, and return the failure if any is wrong.

    `poison` holds what each pure output was filled with.
    """
    if not values.expected:
        return None
    if workload.canonicalize:
        try:
            outputs = workload.canonicalize({name: array.copy() for name, array in outputs.items()})
        except TaskError as error:  # It took the right answer, so the kernel is to blame.
            message = f"The outputs are so wrong that the task's canonicalize() failed on them. {error}"
            return Failure(status="wrong_result", message=message)
        poison = {}  # Elements may have moved.
    found = []
    for buffer in (each for each in workload.buffers if each.is_written):
        got, want = outputs[buffer.name], values.expected[buffer.name]
        for rule in buffer.rules:
            if mismatch := find_mismatch(rule, got, want, poison.get(buffer.name)):
                found.append((_describe(buffer, mismatch, is_over_cap=rule is not buffer), mismatch))
                break
    if not found:
        return None
    return Failure(
        status="wrong_result",
        message=" ".join(text for text, _ in found),
        mismatches=tuple(mismatch for _, mismatch in found),
    )


def _describe(buffer: Buffer, mismatch: Mismatch, *, is_over_cap: bool) -> str:
    def element(index: tuple[int, ...]) -> str:
        return f"{buffer.name}[{', '.join(map(str, index))}]"

    text = (
        f"{mismatch.count} of {mismatch.total} elements of {buffer.name} are wrong. "
        f"First: {element(mismatch.first_index)} is {mismatch.got}, wanted {mismatch.want}."
    )
    if mismatch.count > 1 and math.prod(hi - lo + 1 for lo, hi in mismatch.bounds) < mismatch.total:
        text += f" All lie in {buffer.name}[{', '.join(f'{lo}..{hi}' for lo, hi in mismatch.bounds)}]."
    if mismatch.first_unwritten is not None:
        text += f" {mismatch.unwritten} were never written, from {element(mismatch.first_unwritten)}."
    if is_over_cap:
        cap = (
            "" if buffer.max_error == ANY_FINITE_ERROR else f", and within {buffer.max_error:g} of its answer"
        )
        text += f" By max_error, every element must be finite where its answer is{cap}."
    elif buffer.element.is_float and mismatch.unwritten < mismatch.count:
        text += f" Largest error {mismatch.max_error} (atol {buffer.atol:g}, rtol {buffer.rtol:g})."
    return text


def in_float64(got: Array, want: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Yield both arrays in flat float64 chunks, each with its slice."""
    flat_got, flat_want = got.reshape(-1), want.reshape(-1)
    for start in range(0, got.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        yield part, flat_got[part].astype(np.float64), flat_want[part].astype(np.float64)


def _are_same(got: Array, want: Array) -> Array:
    return np.asarray((got == want) | (np.isnan(got) & np.isnan(want)))


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape))


def _extent(mask: Array, axis: int) -> tuple[int, int]:
    hits = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
    return int(hits[0]), int(hits[-1])


def show_element(value: np.generic, buffer: Buffer) -> str:
    if not buffer.element.is_float:
        return str(value.item())
    return f"{float(value.item()):.{17 if buffer.dtype == 'float64' else 8}g}"
