"""The GPU work of a candidate's host code on one case, as plain data that a device can replay."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from harness.model.plan import Dim3


class Span(NamedTuple):
    """A range of device addresses."""

    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    def holds(self, other: "Span") -> bool:
        return self.address <= other.address and other.end <= self.end


class Content(NamedTuple):
    """Bytes, and the device address at which they lie."""

    address: int
    data: bytes

    @property
    def span(self) -> Span:
        return Span(self.address, len(self.data))


@dataclass(frozen=True)
class SavedVariable:
    """A module's `__device__` or `__constant__` variable. Its address is another in each process."""

    name: str
    span: Span
    data: bytes | None
    """What it held before the first call. None if the module was loaded later than that."""


@dataclass(frozen=True)
class Module:
    """Loaded device code: a cubin from a GPU, or PTX text from the simulator."""

    image: bytes
    variables: tuple[SavedVariable, ...]


@dataclass(frozen=True, kw_only=True)
class Ordered:
    """What every step has: its place among the others. Steps that no chain of `after` joins may overlap."""

    after: tuple[int, ...] = ()
    """The earlier steps of the call that must finish first, by position. None of them implies another."""


@dataclass(frozen=True)
class KernelLaunch(Ordered):
    """One launch of a kernel."""

    module: int
    """A key of `Recording.modules`."""
    symbol: str
    grid: Dim3
    block: Dim3
    shared_bytes: int
    parameters: bytes
    """All the arguments, laid out as the kernel receives them."""
    attributes: tuple[tuple[int, bytes], ...] = ()
    """Each `CUlaunchAttribute`'s id, with the start of its value."""
    library: str = ""
    """The library that launched it, or nothing for the candidate's own. The jail says so, which is no proof."""


@dataclass(frozen=True)
class Fill(Ordered):
    """A memset of `rows` rows, each with `count` elements of `width` bytes."""

    address: int
    value: int
    width: int
    count: int
    rows: int = 1
    pitch: int = 0

    @property
    def target(self) -> Span:
        return Span(self.address, (self.rows - 1) * self.pitch + self.count * self.width)


@dataclass(frozen=True)
class Copy(Ordered):
    """A copy within the device of `rows` rows, each of `size` bytes."""

    address: int
    source_address: int
    size: int
    rows: int = 1
    pitch: int = 0
    source_pitch: int = 0

    @property
    def target(self) -> Span:
        return Span(self.address, (self.rows - 1) * self.pitch + self.size)

    @property
    def source(self) -> Span:
        return Span(self.source_address, (self.rows - 1) * self.source_pitch + self.size)


@dataclass(frozen=True)
class Upload(Ordered):
    """A copy from the host."""

    content: Content


@dataclass(frozen=True)
class HostRead(Ordered):
    """A copy to the host. The recording holds only if a replay finds the same bytes there."""

    content: Content


Step = KernelLaunch | Fill | Copy | Upload | HostRead

COOPERATIVE, CLUSTER, EARLY_START = 2, 4, 6
"""Ids of `CUlaunchAttribute`. The last lets a kernel start before the one ahead of it has ended."""

DEPENDS_ON_VALUES = (
    "The host code reads {size} bytes from the GPU, and they depend on the inputs' values. It is recorded once, on "
    "decoy values, so it may not branch on values or pass them to a kernel. Keep them on the GPU: remove .item(), "
    ".cpu(), nonzero() or the cudaMemcpy to the host. It may read an input that the brief calls static."
)


@dataclass(frozen=True)
class Call:
    """One call of the entry point."""

    steps: tuple[Step, ...]
    returned: Mapping[str, int]
    """The address of each output that it returned, where that is not the task's own buffer."""

    @property
    def launches(self) -> list[KernelLaunch]:
        return [step for step in self.steps if isinstance(step, KernelLaunch)]


@dataclass(frozen=True, eq=False)
class Recording:
    """Two calls in a row, with the memory that they use. It is replayed at the addresses that it names."""

    key: str
    """Unique to this recording, so that a device may cache by it."""
    buffers: Mapping[str, Span]
    """Where the task's buffers lay."""
    blocks: tuple[Span, ...]
    """The host code's own allocations, in order and not overlapping. What `prepared` does not cover is poison."""
    prepared: tuple[Content, ...]
    modules: Mapping[int, Module]
    calls: tuple[Call, Call]
    host_ms: float
    """The host's time for one call, as the jail reports it."""

    @property
    def state(self) -> list[Content]:
        """All that the host code had set up before the first call: its prepared memory, and its variables."""
        variables = (variable for module in self.modules.values() for variable in module.variables)
        return [*self.prepared, *(Content(each.span.address, each.data) for each in variables if each.data)]

    @cached_property
    def pieces(self) -> dict[int, int]:
        """The size of each run of bytes that it holds, by identity. Recordings share those that are equal."""
        steps = [step for call in self.calls for step in call.steps if isinstance(step, Upload | HostRead)]
        held = [*(each.data for each in self.prepared), *(step.content.data for step in steps)]
        return {id(data): len(data) for data in (*held, *(module.image for module in self.modules.values()))}
