"""Finds which buffers the starting kernel writes and reads, where the guess from its signature proves wrong."""

import copy
import dataclasses
from collections.abc import Mapping

from harness.model.baseline_error import Deviation
from harness.model.buffers import Direction
from harness.model.errors import HarnessError
from harness.referee import Referee
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.layout import set_directions
from kernel_mcp.drafting.options import InitOptions

_ROUNDING = 0.1
"""Of the answers' scale. Poison that reaches an output is far larger than this."""
_LEAST_CHANGED = 0.5
"""A kernel that changes no more of a buffer than this may have been given a wrong shape or launch."""


def settle_directions(draft: Draft, options: InitOptions, referee: Referee) -> None:
    """Correct the directions that the author left open. If the runs show nothing, the guess stays."""
    guess = {name: draft.buffers[name].direction for name in draft.open_directions}
    if not guess or ((found := _run(draft, options, referee, guess)) and all(map(_agrees, found.values()))):
        return
    if not (filled := _run(draft, options, referee, dict.fromkeys(guess, "inout"))):
        return
    written = [name for name in guess if filled[name].changed]
    if not written and filled.keys() == guess.keys():
        return
    given = {entry.partition("=")[0].strip() for entry in options.values}
    directions: dict[str, Direction] = dict.fromkeys(guess, "input")
    directions |= dict.fromkeys(written, "inout")
    for name in (name for name in written if name not in given):
        # One at a time, since poison in a buffer that is read spoils the others too.
        poisoned = _run(draft, options, referee, directions | {name: "output"})
        is_read = not poisoned or any(_agrees(filled[n]) and not _agrees(poisoned[n]) for n in poisoned)
        if not is_read or (filled[name].changed <= _LEAST_CHANGED and guess[name] == "output"):
            directions[name] = "output"
    set_directions(draft, options, directions)
    draft.notes += [
        f"{name} is taken for inout, as the kernel reads it or leaves part of it as it was. If it only needs "
        f"zeros first, give --output {name}."
        for name in written
        if directions[name] == "inout" != guess[name]
    ]


def _agrees(deviation: Deviation) -> bool:
    return deviation.largest <= _ROUNDING * deviation.scale


def _run(
    draft: Draft, options: InitOptions, referee: Referee, directions: Mapping[str, Direction]
) -> dict[str, Deviation]:
    """Return each written buffer's deviation on the scored case with these directions, or nothing if it fails."""
    trial = copy.deepcopy(dataclasses.replace(draft, cases=[draft.scored]))
    set_directions(trial, options, directions)
    try:
        task = trial.save()
        if task.cases[0].nbytes > referee.device.traits.quick_case_bytes:
            return {}
        referee.require_room(task)
        return referee.baseline_error(task, task.cases[0], referee.baseline(task)).outputs
    except HarnessError:
        return {}
