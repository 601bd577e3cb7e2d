"""Converts between a buffer's plain lanes and the complex or structured arrays that people write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.model.items import Item

if TYPE_CHECKING:
    from harness.model.dtypes import Array


def record_type(item: Item) -> np.dtype[Any]:
    """Return NumPy's structured type with the item's layout."""
    return np.dtype(
        {
            "names": [member.name for member in item.members],
            "formats": [(ELEMENT_TYPES[member.dtype].numpy, member.shape) for member in item.members],
            "offsets": [member.offset for member in item.members],
            "itemsize": item.size,
        }
    )


def as_items(lanes: Array, item: Item | None) -> Array:
    """View a C-ordered buffer as complex numbers or as records, if it holds those."""
    if item and item.is_complex:
        return lanes.view(f"c{2 * lanes.itemsize}")[..., 0]
    return lanes.view(record_type(item))[..., 0] if item and item.is_packed else lanes


def as_lanes(array: Array, item: Item | None) -> Array:
    """Return complex numbers as pairs, and records as the item's lanes. Any other array is left as it is."""
    if array.dtype.kind == "c" and (item is None or item.lanes == 2):
        return np.stack((array.real, array.imag), axis=-1)
    if array.dtype.names is None or item is None:
        return array
    if sorted(array.dtype.names) != sorted(member.name for member in item.members):
        names = ", ".join(member.name for member in item.members)
        raise TaskError(f"has the fields {', '.join(array.dtype.names)}, but {item.name} has {names}.")
    return packed(item, array.shape, {name: array[name] for name in array.dtype.names})


def shape_in_items(array: Array, item: Item | None) -> tuple[int, ...]:
    """Return the shape that task.toml would give a buffer that this array fills."""
    return item.counted(as_lanes(array, item).shape) if item else array.shape


def packed(item: Item, shape: tuple[int, ...], members: Mapping[str, Array]) -> Array:
    """Return the lanes of items of this shape, given each member's values. Padding is zero."""
    records = np.zeros((*shape, 1), record_type(item))
    for member in item.members:
        given, place = members[member.name], records[..., 0][member.name]
        if given.size != place.size:
            raise TaskError(f"has {given.size} values for {member.name}, which needs {place.size}.")
        place[...] = given = given.reshape(place.shape)
        if not ELEMENT_TYPES[member.dtype].is_float and (place != given).any():
            raise TaskError(f"has values in {member.name} that {member.dtype} does not hold.")
    return records.view(ELEMENT_TYPES[item.dtype].numpy)
