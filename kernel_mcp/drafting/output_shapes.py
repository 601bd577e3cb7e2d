"""Settles the shapes that nobody gave, by what a Python reference returns for two small cases."""

import dataclasses

from harness.model.errors import TaskError
from harness.referee import Referee
from harness.task import Task
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.layout import products_giving, size_scalars

_PRIMES = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)
"""Sizes for the trial cases. No two products of primes are equal, as those of the author's sizes may be."""
_MOST_BYTES = 64 << 20


def settle_shapes(draft: Draft, referee: Referee) -> None:
    """Replace guessed output shapes with those that the reference returns, and note each one chosen."""
    outputs = [name for name in draft.guessed_shapes if draft.buffers[name].direction == "output"]
    is_askable = outputs and draft.settings.get("reference") == "reference.py"
    returned = _returned_shapes(draft, referee) if is_askable else {}
    inputs = [name for name in draft.guessed_shapes if draft.buffers[name].direction == "input"]
    if inputs and len(size_scalars(draft.signature)) > 1:
        shapes = ", ".join(f"{name} as [{', '.join(draft.buffers[name].shape)}]" for name in inputs)
        draft.notes.append(f"No --shape was given, so it takes {shapes}.")
    for name in (name for name in draft.guessed_shapes if draft.buffers[name].direction != "input"):
        buffer = draft.buffers[name]
        is_returned = name in outputs and name in returned
        buffer.shape = returned[name] if is_returned else buffer.shape
        shape = f"[{', '.join(buffer.shape)}]"
        draft.notes.append(
            f"{name} is taken to have the shape {shape}{', from the reference' * is_returned}."
        )
        # Small cases can mislead too: one result for each 256 elements looks like a constant.
        draft.doubts.insert(0, f"If {name} is not of shape {shape}, give its own: --shape {name}=...")


def _returned_shapes(draft: Draft, referee: Referee) -> dict[str, list[str]]:
    """Return the reference's output shapes, where every axis is a constant or a product of scalars."""
    scored = draft.cases[0]
    # Keep the order of the author's sizes, so that a window stays smaller than its image.
    names = sorted(size_scalars(draft.signature), key=scored.scalars.__getitem__)
    if len(names) >= len(_PRIMES):
        return {}
    sizes = [dict(zip(names, _PRIMES[start:], strict=False)) for start in (0, 1)]
    indices = {name: "zeros" for name in scored.values if draft.buffers[name].values is None}
    cases = [DraftCase("performance", scored.scalars | each, indices) for each in sizes]
    settings = {key: value for key, value in draft.settings.items() if key != "assume"}
    try:
        task = dataclasses.replace(draft, cases=cases, settings=settings).save()
        if task.cases[-1].nbytes > _MOST_BYTES:
            return {}
        first, second = _ask(task, referee)
    except TaskError:  # It may need round sizes. If it is broken, the author's own case will say so.
        return {}
    found = {
        name: [_axis(sizes, [*pair]) for pair in zip(shape or (1,), second[name] or (1,), strict=True)]
        for name, shape in first.items()
        if name in second and len(shape) == len(second[name])
    }
    return {name: axes for name, axes in found.items() if all(axes)}


def _ask(task: Task, referee: Referee) -> list[dict[str, tuple[int, ...]]]:
    try:
        return referee.reference_shapes(task)
    except TaskError:
        if task.reference_takes != "torch_float64":
            raise
        return _ask(task.model_copy(update={"reference_takes": "torch"}), referee)


def _axis(sizes: list[dict[str, int]], lengths: list[int]) -> str:
    if lengths[0] == lengths[1]:
        return str(lengths[0] or "")
    return next(iter(products_giving(sizes, lengths)), "")
