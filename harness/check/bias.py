"""Finds errors that lean one way over a whole output, though each is within its tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.sharing import sample_of
from harness.model.buffers import Buffer
from harness.model.failure import Failure

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_CHANCE = 4
"""How many standard deviations of a lean are put down to chance."""


def bias_of(buffer: Buffer, got: Array, want: Array) -> tuple[float, str]:
    """Return how far the errors lean one way beyond chance, as a share of the tolerance, and which way.

    Equal answers count once between them, since one unlucky rounding is then repeated and is no lean. So an
    output with 16 distinct answers or fewer has no bias.
    """
    with np.errstate(all="ignore"):
        exact = sample_of(want).astype(np.float64)
        nearest = exact.astype(buffer.element.numpy).astype(np.float64)
        errors = sample_of(got).astype(np.float64) - nearest
        shares = errors / (buffer.atol + buffer.rtol * np.abs(exact))
    is_counted = np.abs(shares) <= 2  # Leaves out NaN, and the elements that `max_mismatches` excuses.
    answers, group = np.unique(nearest[is_counted], return_inverse=True)
    if not answers.size:
        return 0.0, ""
    means = np.bincount(group, shares[is_counted]) / np.bincount(group)
    upward, outward = float(means.sum()), float(means @ np.sign(answers))
    leans = {"too high": upward, "too low": -upward, "too far from 0": outward, "too near 0": -outward}
    way = max(leans, key=leans.__getitem__)
    return max(0.0, leans[way] - _CHANCE * math.sqrt(means @ means)) / answers.size, way


def find_bias(
    buffers: Sequence[Buffer], got: Mapping[str, Array], want: Mapping[str, Array]
) -> Failure | None:
    """Return a failure for the first output that leans further than its `max_bias`."""
    for buffer in buffers:
        if buffer.max_bias < 1:
            share, way = bias_of(buffer, got[buffer.name], want[buffer.name])
            if share > buffer.max_bias:
                message = (
                    f"Each element of {buffer.name} is within its tolerance, but they lean one way: they are "
                    f"{way} by {share:.0%} of it on average, and max_bias allows {buffer.max_bias:.0%}. "
                    "Look for a wrong factor, or for truncation in place of rounding to nearest."
                )
                return Failure(status="wrong_result", message=message)
    return None
