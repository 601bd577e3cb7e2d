"""Adds holdouts that vary the members of packed blocks, as others vary whole buffers."""

from collections.abc import Callable, Iterator

from harness.model.buffers import Buffer, Scalars
from harness.task.numbers import whole_range
from harness.task.values import Values, parse_values
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.float_values import FOR_EVERY_BUFFER, add_values, typical_size
from kernel_mcp.drafting.member_values import GUESSED_INTEGERS
from kernel_mcp.drafting.probing import Prober

_EXTREMES: dict[str, Callable[[float], str]] = {
    "large values": lambda size: f"normal(0, {40 * size:.3g})",
    "tiny values": lambda size: f"normal(0, {size / 1000:.3g})",
}
_WIDEST = 1 << 15
"""A member may be a count of iterations."""


def add_member_values(draft: Draft, prober: Prober, usual: DraftCase) -> None:
    """Add each such holdout that the starting kernel copes with, at the sizes of `usual`."""
    scored = draft.save().performance_cases[0]
    blocks = {
        buffer.name: values.by_member(buffer, scored.scalars)
        for buffer in scored.buffers
        if (text := draft.buffers[buffer.name].values) and buffer.name not in draft.fixed_buffers
        if (values := parse_values(text, scored.scalars)).kind == "fields"
    }
    changes: dict[str, dict[str, str]] = {}
    for name, members in blocks.items():
        others = {
            member.name: dict(_other_values(member, values, scored.scalars)) for member, values in members
        }
        for reason in dict.fromkeys(reason for each in others.values() for reason in each):
            fields = (
                f"{member.name}={others[member.name].get(reason, values)}" for member, values in members
            )
            changes.setdefault(reason, {})[name] = f"fields({', '.join(fields)})"
    for reason, texts in changes.items():
        add_values(prober, usual, texts, f"blocks with {reason}", is_extreme=reason == "large values")


def _other_values(member: Buffer, values: Values, scalars: Scalars) -> Iterator[tuple[str, str]]:
    """Yield each reason for a holdout, with this member's values in it."""
    if member.element.is_float:
        if size := typical_size(member, values, scalars):
            yield from ((reason, like(size)) for reason, like in (FOR_EVERY_BUFFER | _EXTREMES).items())
    elif member.element.size == 1 or str(values) == GUESSED_INTEGERS:
        low, high = whole_range(member.element)
        low, end = max(low, -_WIDEST), min(high + 1, _WIDEST)
        yield "their greatest integers", f"integers({end - max(1, end // 8)}, {end})"
        yield "their least integers", f"integers({low}, {low + max(1, (end - low) // 8)})"
        yield "the whole range of their integers", f"integers({low}, {end})"
