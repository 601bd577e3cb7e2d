"""The format of the jail's log: one JSON object a line, whose `op` says which event it is.

A `Slice` is the offset and size of some bytes in the data file. A recording is `begin`, the memory that the host
code had then, and two calls, each from `call` to `return`. A `module` holds for all the later recordings.

Stream 0 is the default stream, on which the caller works. Work on a `blocking` stream is ordered against it,
as CUDA orders it. A graph's nodes are logged on streams of their own, joined by `mark` and `wait`.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

MOST_PARAMETER_BYTES = 32764

Address = Annotated[int, Field(ge=0, lt=1 << 63)]
Size = Annotated[int, Field(ge=0, le=1 << 40)]
Count = Annotated[int, Field(ge=1, le=1 << 40)]
Handle = Annotated[int, Field(ge=0, lt=1 << 64)]
Word = Annotated[int, Field(ge=0, lt=1 << 32)]
Slice = tuple[Size, Size]
Symbol = Annotated[str, Field(pattern=r"^[A-Za-z0-9_$.]+$", max_length=1 << 14)]
Label = Annotated[str, Field(pattern=r"^[ -~]*$", max_length=200)]
Hex = Annotated[str, Field(pattern=r"^(?:[0-9a-f]{2})*$", max_length=2 * MOST_PARAMETER_BYTES)]


class Event(BaseModel):
    """One line of the log."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


class ModuleEvent(Event):
    """Device code that a later launch or variable names by `id`."""

    op: Literal["module"]
    id: Word
    image: Slice


class Boundary(Event):
    """The start of a recording, or of one of its calls."""

    op: Literal["begin", "call"]


class Return(Event):
    """The end of a call."""

    op: Literal["return"]
    outputs: dict[Label, Address]


class BlockEvent(Event):
    """An allocation that was live at `begin`, or was made during a call."""

    op: Literal["block"]
    address: Address
    size: Count


class Prepared(Event):
    """What part of a block held at `begin`."""

    op: Literal["prepared"]
    address: Address
    data: Slice


class VariableEvent(Event):
    """A module's variable, with what it held at `begin` if it existed then."""

    op: Literal["variable"]
    module: Word
    name: Symbol
    address: Address
    size: Count
    data: Slice | None = None


class UnsupportedEvent(Event):
    """Something that cannot be replayed, by its name."""

    op: Literal["unsupported"]
    what: Label


class Queued(Event):
    """An event on a stream."""

    stream: Handle = 0
    blocking: bool = True


class LaunchEvent(Queued):
    """A kernel launch. `caller` is the file name of the shared library that asked for it."""

    op: Literal["launch"]
    module: Word
    symbol: Symbol
    grid: tuple[Word, Word, Word]
    block: tuple[Word, Word, Word]
    shared_bytes: Annotated[int, Field(ge=0, le=1 << 20)]
    parameters: Hex
    attributes: Annotated[tuple[tuple[Word, Hex], ...], Field(max_length=16)] = ()
    caller: Label = ""


class FillEvent(Queued):
    """A memset."""

    op: Literal["fill"]
    address: Address
    value: Word
    width: Literal[1, 2, 4]
    count: Count
    rows: Count = 1
    pitch: Size = 0


class CopyEvent(Queued):
    """A copy within the device."""

    op: Literal["copy"]
    address: Address
    source_address: Address
    size: Count
    rows: Count = 1
    pitch: Size = 0
    source_pitch: Size = 0


class Transfer(Queued):
    """A copy from the host to `address`, or from there to the host."""

    op: Literal["upload", "read"]
    address: Address
    data: Slice


class Signal(Queued):
    """`mark` records a CUDA event on the stream, and `wait` makes the stream wait for it."""

    op: Literal["mark", "wait"]
    event: Handle


class StreamSync(Queued):
    """The host has waited for a stream."""

    op: Literal["sync_stream"]


class HostSync(Event):
    """The host has waited for a CUDA event, or with none for the whole device."""

    op: Literal["sync"]
    event: Handle | None = None


Work = LaunchEvent | FillEvent | CopyEvent | Transfer
Ordering = Signal | StreamSync | HostSync
AnyEvent = (
    ModuleEvent
    | Boundary
    | Return
    | BlockEvent
    | Prepared
    | VariableEvent
    | UnsupportedEvent
    | Work
    | Ordering
)

EVENT: TypeAdapter[AnyEvent] = TypeAdapter(
    Annotated[AnyEvent, Field(discriminator="op")], config=ConfigDict(defer_build=True)
)
