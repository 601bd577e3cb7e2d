"""The state of some blocks of a launch that run together: their threads, shared memory and local memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from harness.backends.sim.chip import INFO
from harness.backends.sim.faults import Unsupported
from harness.backends.sim.formats import JUNK
from harness.backends.sim.memory import (
    MEMORY_BYTES,
    WINDOW_SLOTS,
    GlobalMemory,
    PlacedModule,
    Region,
    middle_of,
    padded,
    plain_name,
    slot_of,
)
from harness.backends.sim.meter import Meter
from harness.backends.sim.ptx import Function, Instruction, PtxModule, Variable
from harness.backends.sim.races import Shadow, SyncHistory
from harness.backends.sim.threads import BatchThreads
from harness.model.plan import Launch

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_DYNAMIC = Variable("", "shared", "b8", 0, "")


class TrialContext(Protocol):
    """What running threads need of the trial that they belong to. `launch.Execution` provides it."""

    module: PtxModule
    loaded: PlacedModule
    memory: GlobalMemory
    is_lenient: bool
    printed: bytes
    grid_barrier: int

    def spend(self, work: int) -> None:
        """Charge interpreter work to the trial, and raise `Unsupported` once it has used too much."""


class AsyncCopy(NamedTuple):
    """A `cp.async` that has not been waited for."""

    shadow: Shadow
    lanes: Array
    cells: Array
    cell_size: int
    commits: Array


class Batch(BatchThreads):
    """Blocks that run together, with their shared and local memory and their synchronisation state."""

    def __init__(self, run: TrialContext, launch: Launch, first_block: int, block_count: int) -> None:
        super().__init__(launch, first_block, block_count)
        self.run = run
        self.order = SyncHistory(block_count, self.warps_per_block, run.spend)
        self.shadows: dict[Region, Shadow] = {}
        """The access history of each shared variable."""
        self.meter: Meter | None = None
        self.uses_shared = False
        self.sources: dict[Instruction, set[Region]] = {}
        """For each load that a watched loop depends on, the regions that it has read."""
        self.arrivals: dict[int, list[tuple[int, int]]] = {}
        """For each named barrier, the warps that arrived without waiting, and when."""
        self.deferred: dict[tuple[int | None, str], int] = {}
        """The line and text of each fault that waits for its value to be used, numbered from 1."""
        self.commits = np.zeros(self.count, np.int64)
        """How many groups of asynchronous copies each thread has committed."""
        self.copies: list[AsyncCopy] = []
        self.special_registers: dict[str, Array] = {}
        """The value of each special register that has been read so far."""
        self._windows: dict[int, Region] = {}
        self._free_slots = list(reversed(WINDOW_SLOTS))
        self._shared: dict[Variable, Region] = {}

    def region(self, slot: int) -> Region | None:
        """Return the region in a slot of the address space, or None if the slot is empty."""
        return self._windows.get(slot) or self.run.memory.find(slot)

    def resolve(self, function: Function, name: str, owned: list[Region]) -> int:
        """Return a symbol's address, allocating a shared or local variable. A local one joins `owned`."""
        variable = function.variables.get(name) or self.run.module.variables.get(name)
        if variable and variable.space == "shared":
            return self._shared_region(variable if variable.size else _DYNAMIC).base
        if variable and variable.space in ("local", "param"):
            owned.append(self._add("its local memory", "local", variable.size, self.count))
            return owned[-1].base
        return self.run.loaded.symbols[name]

    def reserved_memory(self) -> Region:
        """Allocate the driver's part of shared memory.

        It starts as zeros and is not checked for races, since the kernel is not to blame for how it is used.
        """
        size = INFO.reserved_shared_bytes_per_block
        region = self._add("the driver's shared memory", "shared", size, self.block_count)
        region.data[:] = 0
        return region

    def free(self, regions: list[Region]) -> None:
        """Release the local memory of a call that has returned."""
        for region in regions:
            del self._windows[slot_of(region.base)]
            self._free_slots.append(slot_of(region.base))

    def close(self) -> None:
        """Break the reference cycles, so that the arrays are freed now and not at some later collection."""
        self.shadows.clear()
        self.meter = None

    def _shared_region(self, variable: Variable) -> Region:
        if variable not in self._shared:
            name = f"shared `{plain_name(variable.name)}`" if variable.size else "dynamic shared memory"
            region = self._add(name, "shared", variable.size or self.launch.shared_bytes, self.block_count)
            self.shadows[region] = Shadow(region, self.order)
            self._shared[variable], self.uses_shared = region, True
        return self._shared[variable]

    def _add(self, name: str, space: str, size: int, copies: int) -> Region:
        """Allocate a junk-filled region, with `copies` copies: one for each block or each thread."""
        stride = padded(size)
        held = sum(region.data.size for region in self._windows.values())
        if not self._free_slots or held + stride * copies > MEMORY_BYTES:
            raise Unsupported("a kernel with this much local memory or this many nested calls", self.line)
        slot, data = self._free_slots.pop(), np.full(stride * copies, JUNK, np.uint8)
        self._windows[slot] = Region(name, space, middle_of(slot), size, data, stride)
        self.run.spend(5000 + 100 * len(self._windows) + data.size // 4)
        return self._windows[slot]
