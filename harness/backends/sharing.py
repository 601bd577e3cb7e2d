"""Arrays that lie on the device, in memory that a worker shares with the reference's process.

Such an array stands in a `ValueSet` where a NumPy array would. It is made when it is first needed, may be dropped
and made again, and comes to the host only through `numpy.asarray`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

import numpy as np

from harness.common.processes import Heartbeat
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import MachineError
from harness.model.failure import Mismatch

if TYPE_CHECKING:
    from harness.model.dtypes import Array

SAMPLE_SIZE = 1 << 16
_ALIGNMENT = 256
Role = Literal["inputs", "answers", "statics", "outputs"]


class NoRoom(MachineError):
    """The device has too little free memory."""


class SharedBlock(Protocol):
    """Device memory that another process can map. It is freed with the last reference to it."""

    descriptor: int
    """The file descriptor to pass to that process."""
    size: int

    def opened(self) -> AbstractContextManager[object]:
        """Allow copies for the length of many calls. No candidate may run in this process meanwhile."""

    def read(self, offset: int, nbytes: int) -> Array:
        """Copy bytes to the host."""

    def write(self, offset: int, data: Array) -> None:
        """Copy bytes from the host."""


class SharedMemory(Protocol):
    """A device's source of blocks."""

    torch_device: str
    mapper: str
    """As `module:function`, a context manager that maps a block in the other process, and gives a byte tensor.

    Its arguments are PyTorch, `torch_device`, the descriptor and the size.
    """
    capacity: int

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> SharedBlock:
        """Return a new block, or raise `NoRoom`."""

    def make_room(self) -> None:
        """Free all else that the device can do without between two trials."""


@dataclass(frozen=True)
class Errors:
    """How far an output is from its answer, once `max_mismatches` are excused."""

    used: float
    """The largest error, as a share of its element's tolerance."""
    excesses: tuple[float, ...] = ()
    """For each share of the answer that was asked about, the most by which an error exceeds it."""


@dataclass(frozen=True)
class Magnitudes:
    """How large an array's finite elements are."""

    scale: float
    """Their root mean square, with the others counted as 0."""
    peak: float
    has_nan: bool


class Keeper(Protocol):
    """Makes, keeps and examines a worker's device arrays."""

    heartbeat: Heartbeat
    memory: SharedMemory
    lent: Callable[[], AbstractContextManager[None]]
    """Holds the device's lock."""

    def fetch(self, bundle: Bundle) -> SharedBlock:
        """Return a bundle's block, making it if need be."""

    def hold(self, arrays: Iterable[Array], spare_bytes: int = 0) -> dict[Bundle, SharedBlock]:
        """Fetch these arrays' bundles, and drop others until so many bytes are free."""

    def blank(self, buffers: Sequence[Buffer]) -> Bundle:
        """Return new memory for these buffers, for the caller to fill."""

    def make_way(self, spared: Iterable[Bundle] = ()) -> None:
        """Leave most of the device's memory to another process."""

    def sample(self, array: DeviceArray) -> Array: ...

    def magnitudes(self, array: Array) -> Magnitudes: ...

    def errors(
        self, buffer: Buffer, got: Array | float, want: Array, shares: Sequence[float] = ()
    ) -> Errors: ...

    def mismatch(self, buffer: Buffer, got: Array, want: Array, poison: Array | None) -> Mismatch | None: ...


@dataclass(frozen=True, eq=False)
class Bundle:
    """Arrays that are made together, and lie in one block."""

    keeper: Keeper
    key: str
    """Equal keys mean equal contents."""
    role: Role
    buffers: Sequence[Buffer]
    make: Callable[[Bundle], SharedBlock]
    group: str = ""
    """What the bundles of one case have in common."""

    @cached_property
    def offsets(self) -> dict[str, int]:
        sizes = (-(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT for buffer in self.buffers)
        starts = itertools.accumulate(sizes, initial=0)
        return {buffer.name: start for buffer, start in zip(self.buffers, starts, strict=False)}

    @property
    def nbytes(self) -> int:
        return max((self.offsets[buffer.name] + buffer.nbytes for buffer in self.buffers), default=0)

    @property
    def arrays(self) -> dict[str, Array]:
        return {buffer.name: cast("Array", DeviceArray(self, buffer)) for buffer in self.buffers}


class DeviceArray:
    """One array of a bundle. It has a NumPy array's shape and type, and none of its arithmetic."""

    def __init__(self, bundle: Bundle, buffer: Buffer) -> None:
        self.bundle, self.buffer, self.keeper = bundle, buffer, bundle.keeper
        self.key, self.offset = f"{bundle.key}/{buffer.name}", bundle.offsets[buffer.name]
        self.shape, self.size, self.nbytes = buffer.shape, buffer.count, buffer.nbytes
        self.dtype, self.itemsize = buffer.element.numpy, buffer.element.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        block = self.keeper.fetch(self.bundle)
        with self.keeper.lent():
            data = block.read(self.offset, self.nbytes)
        return np.asarray(data.view(self.dtype).reshape(self.shape), dtype)


def keeper_of(*arrays: Mapping[str, Array]) -> Keeper | None:
    """Return the keeper of these arrays, or None if they are on the host."""
    firsts: Iterable[object] = (next(iter(each.values()), None) for each in arrays)
    return next((first.keeper for first in firsts if isinstance(first, DeviceArray)), None)


def arrays_of(values: ValueSet) -> list[Array]:
    return [*values.inputs.values(), *values.expected.values()]


def sample_step(size: int) -> int:
    """Return the distance between the elements of a sample. It is odd, so as to meet every column of a round row."""
    return 1 + size // SAMPLE_SIZE | 1


def sample_of(array: Array) -> Array:
    """Return evenly spaced elements of an array, on the host."""
    if isinstance(array, DeviceArray):
        return array.keeper.sample(array)
    return array.reshape(-1)[:: sample_step(array.size)]
