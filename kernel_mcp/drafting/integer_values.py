"""Finds how wide a range of integers the starting kernel takes, and adds holdouts that fill it."""

import dataclasses
import operator

from harness.model.dtypes import ELEMENT_TYPES
from harness.task.numbers import evaluate, whole_range
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.float_values import add_values
from kernel_mcp.drafting.options import Scalars
from kernel_mcp.drafting.probing import Prober
from kernel_mcp.drafting.proposals import Proposer
from kernel_mcp.drafting.tolerances import Tolerances

_MODEST = "integers(0, 100)"
_WIDTHS = (100, 1 << 11, 1 << 15, 1 << 25, 1 << 31, 1 << 33, 1 << 64)
"""Tried from the narrowest up, since a value may be a count of iterations. Each is past what some type holds."""


def guess_integers(draft: Draft, prober: Prober, tolerances: Tolerances, own: DraftCase) -> None:
    """Choose the usual values of the integer inputs that have none: indices, whole bytes, or modest numbers."""
    for name in draft.guessed_integers:

        def works(values: str, name: str = name) -> bool:
            measured = prober.run(dataclasses.replace(own, values=own.values | {name: values}))
            return measured is not None and not tolerances.fault(measured.found)

        low, end = _range_of(draft, name)
        is_byte = end - low == 256
        widths = sorted({min(width, end) for width in _WIDTHS})
        is_index = not all(works(f"integers(0, {width})") for width in widths) and prober.has_faulted
        if is_index:
            tries = [f"integers(0, {axis})" for axis in _axes_it_may_index(draft, name)]
        else:
            tries = [f"integers({low}, {end})"] * is_byte
        draft.buffers[name].values = values = next(filter(works, tries), _MODEST)
        draft.fixed_buffers |= {name} if is_index else set()
        draft.notes.append(
            f"{name} has no data{' and holds indices' * is_index}, so it is drawn as {values}."
        )


def _axes_it_may_index(draft: Draft, name: str) -> list[str]:
    """Return the other buffers' axes, longest first. Among equals, this buffer's own axes come last."""
    axes = {axis: None for other, buffer in draft.buffers.items() if other != name for axis in buffer.shape}
    own = draft.buffers[name].shape
    return sorted(axes, key=lambda axis: (-evaluate(axis, draft.scored.scalars), axis in own))


def add_integer_values(draft: Draft, prober: Prober, proposer: Proposer, usual: DraftCase) -> None:
    """Add holdouts with the widest integers that work, the top and the bottom of that range, and ties."""
    from_data = [
        name
        for name, values in draft.scored.values.items()
        if values.startswith("file(")
        and draft.signature.pointers[name].dtype in ("int8", "uint8")
        and not draft.signature.pointers[name].item
    ]
    names = [name for name in (*draft.guessed_integers, *from_data) if name not in draft.fixed_buffers]
    ranges = {name: widest for name in names if (widest := _widest(draft, prober, usual, name))}
    parts = {
        "the whole range of its integers": ranges,
        "its greatest integers": {n: (end - (end - low) // 8, end) for n, (low, end) in ranges.items()},
        "its least integers": {n: (low, low + (end - low) // 8) for n, (low, end) in ranges.items()},
        "tied integers": dict.fromkeys(ranges, (0, 3)),
    }
    for reason, chosen in parts.items():
        add_values(prober, usual, {n: f"integers({low}, {end})" for n, (low, end) in chosen.items()}, reason)
    # A narrow counter or sum overflows soonest with one large value, repeated as often as the domain allows.
    alike = {name: f"constant({end - 1})" for name, (_, end) in ranges.items()}
    for scalars in _longest(draft, proposer) if alike else ():
        add_values(prober, prober.case(scalars, "usual"), alike, "one large integer throughout")


def _longest(draft: Draft, proposer: Proposer) -> list[Scalars]:
    """Return, for each size, the scalars of the smallest case that has it at its greatest."""
    cases = sorted((case.scalars for case in draft.cases), key=proposer.nbytes)
    return [max(cases, key=operator.itemgetter(name)) for name in proposer.sizes]


def _widest(draft: Draft, prober: Prober, usual: DraftCase, name: str) -> tuple[int, int] | None:
    least, end = _range_of(draft, name)

    def works(bounds: tuple[int, int]) -> bool:
        values = usual.values | {name: "integers({}, {})".format(*bounds)}
        return prober.passes(DraftCase("holdout", usual.scalars, values), usual=usual)

    lowest = least if least and works((-100, 100)) else 0
    widest = None
    for bounds in dict.fromkeys((max(lowest, -width), min(end, width)) for width in _WIDTHS):
        if not works(bounds):
            # A range that ends in a fault may end sooner at other sizes.
            return None if prober.has_faulted else widest
        widest = bounds
    return widest


def _range_of(draft: Draft, name: str) -> tuple[int, int]:
    """Return the least value of the buffer's type, and one more than the greatest."""
    low, high = whole_range(ELEMENT_TYPES[draft.signature.pointers[name].dtype])
    return low, high + 1
