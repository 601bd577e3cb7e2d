"""What a worker and the reference's process say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from harness.model.buffers import Buffer

MOST_BLOCKS = 8
"""How many descriptors may come with one request."""
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Place:
    """Where an array lies. The reference's process is given a flat tensor in its stead."""

    block: int
    """The position of its block's descriptor in the request."""
    offset: int
    dtype: str
    nbytes: int


@dataclass(frozen=True)
class WorkshopCall:
    """A request for one method of `Workshop`. An argument may be a `Place`, or a dict of them."""

    method: str
    arguments: dict[str, Any]
    block_sizes: list[int]


@dataclass(frozen=True)
class Answered:
    """What a `WorkshopCall` gave."""

    value: Any = None
    error: type[Exception] | None = None
    """The kind of error, if there was one. `value` is then its message."""
    peak_bytes: int = 0
    """The most GPU memory that PyTorch had allocated, beside the blocks."""
    is_lost: bool = False
    """Whether a fault has ended the process's use of the GPU."""


def replaced(value: Any, kind: type[_Item], replace: Callable[[_Item], Any]) -> Any:
    """Return an argument, or a dict of them, with everything of one kind replaced."""
    if isinstance(value, dict):
        return {key: replaced(each, kind, replace) for key, each in value.items()}
    return replace(value) if isinstance(value, kind) else value


def held_as(buffer: Buffer) -> Buffer:
    """Return an output's buffer in the type that its answer is kept in: at least float32, for a float."""
    is_narrow = buffer.element.is_float and buffer.element.size < 4
    return buffer.model_copy(update={"dtype": "float32"}) if is_narrow else buffer
