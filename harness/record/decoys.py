"""Draws the values that host code is recorded on. They are like the real ones, and tell nothing of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from harness.task import Case, Task
from harness.task.draw import draw_inputs
from harness.task.python_reference import PythonReference

if TYPE_CHECKING:
    from harness.model.dtypes import Array


def draw_decoys(task: Task, case: Case, reference: PythonReference | None) -> dict[str, Array]:
    """Draw a case's inputs. Those that would be the same in every draw are resampled."""
    rng = np.random.default_rng()
    inputs = draw_inputs(task, case, rng, reference)
    again = draw_inputs(task, case, rng, reference) if task.has_generate else {}
    for name, array in inputs.items():
        if case.values[name].kind == "file" or (name in again and array.tobytes() == again[name].tobytes()):
            inputs[name] = resampled(array)
    return inputs


def resampled(array: Array) -> Array:
    """Return an array of random picks from this one. A shuffle would give away sums and histograms."""
    picks = np.random.default_rng().integers(max(array.size, 1), size=array.size)
    return np.asarray(array).reshape(-1)[picks].reshape(array.shape)
