"""What a pointer to a vector, a complex number or a struct points to."""

from __future__ import annotations

import math

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.frozen import Frozen


class ItemMember(Frozen):
    """One number or array in an item. A nested member's name is its path, joined by underscores."""

    name: str
    dtype: str
    offset: int
    shape: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ELEMENT_TYPES[self.dtype].size


class Item(Frozen):
    """A type that is made of several numbers.

    A buffer of items is stored, drawn and compared as plain elements, with one more axis for each item's lanes.
    """

    name: str
    size: int
    members: tuple[ItemMember, ...]
    is_complex: bool = False

    @property
    def has_padding(self) -> bool:
        return sum(member.nbytes for member in self.members) < self.size

    @property
    def is_packed(self) -> bool:
        """Whether its lanes are bytes, because it mixes types or has padding."""
        return self.has_padding or len({member.dtype for member in self.members}) > 1

    @property
    def dtype(self) -> str:
        """The element type of its lanes."""
        return "uint8" if self.is_packed else self.members[0].dtype

    @property
    def lanes(self) -> int:
        return self.size // ELEMENT_TYPES[self.dtype].size

    def counted(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Turn the shape of an array of lanes into that of its items. Its last axis may hold several."""
        *outer, last = shape or (1,)
        return tuple(outer) if last == self.lanes and outer else (*outer, last // self.lanes)
