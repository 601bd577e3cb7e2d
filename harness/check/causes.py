"""Finds out why a draft's starting kernel and its reference disagree, where both may be right."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from harness.model.dtypes import Array

RANDOM = (
    "The reference gives other answers when it is called again on the same inputs, so it is random or keeps state. "
    "Make the random numbers an input buffer, or turn them off, as `eval()` does for dropout."
)
_ORDER = (
    "Both have the same elements, in another order. If the order does not matter, sort them in a function "
    "`canonicalize(outputs)` beside the Python reference."
)
_TIE = (
    "Both indices point to equal values in {}, so this is a tie that the two break differently. Break ties in the "
    "reference as the kernel does: a stable sort keeps the lowest index, and torch.topk promises no order. Or give "
    "values that have no ties."
)


def cause_of_difference(got: Array, want: Array, inputs: Mapping[str, Array]) -> str:
    """Return advice if an output differs only by a tie or by its order, and otherwise nothing."""
    if got.dtype.kind in "iu":
        for name, array in inputs.items():
            if any(_is_tie(got, want, rows) for rows in _as_rows(array, want.shape)):
                return _TIE.format(name)
    got, want = np.atleast_1d(got), np.atleast_1d(want).astype(got.dtype)
    return _ORDER if np.array_equal(np.sort(got), np.sort(want)) else ""


def _as_rows(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield the array in rows, in each way that gives one row to each group of an output's last axes."""
    for count in {math.prod(shape[:axes]) for axes in range(len(shape) + 1)}:
        if count and array.size > count and array.size % count == 0:
            yield array.reshape(count, -1)


def _is_tie(got: Array, want: Array, rows: Array) -> bool:
    indices = [each.reshape(len(rows), -1).astype(np.int64) for each in (got, want)]
    if not all(((each >= 0) & (each < rows.shape[1])).all() for each in indices):
        return False
    # In an input of one value, every index would look like a tie.
    ours, theirs = (np.take_along_axis(rows, each, 1) for each in indices)
    return bool((rows != rows[:, :1]).any()) and np.array_equal(ours, theirs)
