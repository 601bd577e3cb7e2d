"""Chooses the values of a buffer of structs, one member at a time."""

from collections.abc import Callable

import numpy as np

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.items import Item, ItemMember
from harness.task.items import as_items
from harness.task.numbers import whole_range

GUESSED_INTEGERS = "integers(0, 2)"
"""For a member that may be an index."""


def guessed_members(item: Item) -> str:
    """Return `values` text for structs that have no data."""
    return f"fields({', '.join(f'{member.name}={_guess(member)}' for member in item.members)})"


def members_like(
    lanes: np.ndarray, item: Item, values_like: Callable[[np.ndarray], str | None]
) -> str | None:
    """Return `values` text that draws each member as `values_like` would, or None if one has no safe range."""
    records = as_items(lanes, item)
    found = {
        member.name: values_like(records[member.name]) or (_guess(member) if _holds_bits(member) else None)
        for member in item.members
    }
    return f"fields({', '.join(f'{n}={text}' for n, text in found.items())})" if all(found.values()) else None


def _holds_bits(member: ItemMember) -> bool:
    """Return whether it looks like quantised values. Another integer may be an index."""
    return member.dtype in ("int8", "uint8", "bool") or (
        member.dtype.startswith("uint") and bool(member.shape)
    )


def _guess(member: ItemMember) -> str:
    if (element := ELEMENT_TYPES[member.dtype]).is_float:
        return "normal(0, 1)"
    low, high = whole_range(element)
    return f"integers({low}, {high + 1})" if _holds_bits(member) else GUESSED_INTEGERS
