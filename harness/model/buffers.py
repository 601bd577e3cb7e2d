"""A case's data: its buffers, and the values that fill them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from harness.model.dtypes import ELEMENT_TYPES, ElementType
from harness.model.frozen import Frozen
from harness.model.items import Item

if TYPE_CHECKING:
    from harness.model.dtypes import Array

Direction = Literal["input", "output", "inout"]
Scalars = Mapping[str, int | float]


ANY_FINITE_ERROR = 1e300
"""A `max_error` that refuses only a NaN or an infinity."""


class View(Frozen):
    """How a strided buffer's elements lie in its memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)


class Buffer(Frozen):
    """One pointer of the task's signature, sized for one case."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    direction: Direction = "input"
    atol: float = 0.0
    rtol: float = 0.0
    max_mismatches: int = 0
    max_error: float | None = None
    """How far any element may be from its answer, even one that `max_mismatches` excuses."""
    alignment: int = 256
    padding: int = 0
    """Bytes after the last element that a kernel may read but not write. They hold poison."""
    max_bias: float = 1.0
    """How far the errors may lean one way, as a share of the tolerance. At 1, any lean passes."""
    static: bool = False
    """Whether an application sets this input once. Host code then sees its real values."""
    view: View | None = None
    """Set for a strided buffer, whose `shape` is then flat: its memory from the first element to the last."""
    item: Item | None = None
    """The vector, complex number or struct that it holds. The last axis of `shape` is then one item's lanes."""

    @property
    def element(self) -> ElementType:
        return ELEMENT_TYPES[self.dtype]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def rules(self) -> tuple[Buffer, ...]:
        """The comparisons that an output must pass: its own, and `max_error` as a tolerance that excuses none."""
        if self.max_error is None:
            return (self,)
        return self, self.model_copy(update={"atol": self.max_error, "rtol": 0.0, "max_mismatches": 0})

    @property
    def as_seen(self) -> Buffer:
        """A contiguous buffer of the shape that the task gives this one."""
        return self.model_copy(update={"shape": self.view.shape, "view": None}) if self.view else self

    @property
    def nbytes(self) -> int:
        """The size of the data: what is copied, stored and counted as traffic."""
        return self.count * self.element.size

    @property
    def span_bytes(self) -> int:
        """The addresses from the first element to the end of the last: what is allocated and guarded."""
        return self.nbytes

    @property
    def is_read(self) -> bool:
        return self.direction != "output"

    @property
    def is_written(self) -> bool:
        return self.direction != "input"


@dataclass(frozen=True, eq=False)
class ValueSet:
    """Inputs and the reference's answer for them. Arrays are C-ordered and must not be modified."""

    key: str
    """Equal keys mean equal contents, so a device may cache by it."""
    inputs: Mapping[str, Array]
    """Every input and inout buffer, in the buffer's own type."""
    expected: Mapping[str, Array]
    """Output and inout buffers, in the buffer's type or float64. Empty when nothing is to be compared."""


HEADROOM = 0.75
"""The share of a tolerance that the starting kernel may use. Above it, correct kernels fail by chance."""
