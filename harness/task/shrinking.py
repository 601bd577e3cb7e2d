"""Finds the smaller size at which a case would fit a device."""

import math

from harness.model.errors import TaskError
from harness.task.model import Case, Task
from harness.task.numbers import evaluate


def shrink_advice(task: Task, case: Case, limit: int) -> str:
    """Say which one scalar to lower, and to what, for the case's buffers to take at most `limit` bytes.

    It prefers a scalar that sizes no static input, such as the batch: the weights then keep their shapes.
    """
    options = []
    for name, size in case.scalars.items():
        if isinstance(size, int) and (smaller := _largest_fit(task, case, name, limit)):
            sizes = _sizes(task, case, name, smaller)
            moves_weights = any(b.static and sizes[b.name] != b.nbytes for b in case.buffers)
            options.append((moves_weights, "batch" not in name.lower(), size / smaller, name, smaller))
    has_sizes = task.benchmark is not None and task.benchmark.suite == "kernelbench"
    if not options:
        how = " Import the problem again with `--size NAME=VALUE` or `--shrink`." * has_sizes
        return f"Use a shape that is {math.ceil(case.nbytes / limit)} times smaller, or a larger GPU.{how}"
    *_, name, smaller = min(options)
    gigabytes = sum(_sizes(task, case, name, smaller).values()) / 1e9
    how = f"Import the problem again with `--size {name}={smaller}`." if has_sizes else "Use that shape."
    return f"With {name} = {smaller} they take {gigabytes:.3g} GB. {how}"


def _largest_fit(task: Task, case: Case, name: str, limit: int) -> int | None:
    """Halve a scalar, which keeps the factors that tiles and groups divide it by, until the case fits."""
    size = int(case.scalars[name])
    while (size := size // 2) > 0:
        try:
            sizes = _sizes(task, case, name, size).values()
            is_valid = all(evaluate(each, case.scalars | {name: size}) for each in task.assume)
        except TaskError:
            continue
        if is_valid and min(sizes) > 0 and sum(sizes) <= limit:
            return size
    return None


def _sizes(task: Task, case: Case, name: str, size: int) -> dict[str, int]:
    def count(buffer: str, scalars: dict[str, int | float]) -> float:
        return math.prod(evaluate(text, scalars) for text in task.shapes[buffer])

    changed = case.scalars | {name: size}
    return {
        b.name: round(b.nbytes * count(b.name, changed) / max(count(b.name, case.scalars), 1))
        for b in case.buffers
    }
