"""Executes the steps of a plan, a batch of blocks at a time, within a fixed amount of work."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.sim import chip, model
from harness.backends.sim.batch import Batch
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Stop, Unsupported
from harness.backends.sim.memory import GlobalMemory, PlacedModule, Region, padded
from harness.backends.sim.meter import Meter
from harness.backends.sim.model import Tally
from harness.backends.sim.ptx import Function, PtxModule
from harness.backends.sim.scheduler import Scheduler
from harness.common.processes import Heartbeat
from harness.model.artifact import Kernel
from harness.model.failure import FailureStatus
from harness.model.plan import Launch, TensorMap, argument_bytes

if TYPE_CHECKING:
    from harness.model.dtypes import Array

MOST_WORK = 10**10
"""The most work that one trial may take, in units of about a nanosecond of the interpreter's time."""
_WORK_PER_HEARTBEAT = 10**8
_LANES = 1 << 15
_BATCH_SHARED_BYTES = 2 << 20
_BATCH_THREAD_BYTES = 32 << 20
_RESIDENT_BYTES = 512 << 20


class Execution:
    """One trial in progress: its memory, what it has printed, and the work that it has used."""

    module: PtxModule
    loaded: PlacedModule
    """The module of the kernel that is running, and its addresses."""

    def __init__(self, memory: GlobalMemory, heartbeat: Heartbeat, timed: bool, is_lenient: bool) -> None:
        self.memory, self.is_lenient = memory, is_lenient
        self.named: dict[str, Region] = {}
        self.printed = b""
        self.tallies: list[Tally] = []
        self.grid_barrier: int = 0
        self._heartbeat, self._timed = heartbeat, timed
        self.work = self._next_heartbeat = 0
        self.most_work: float = MOST_WORK
        self._batch: Batch | None = None

    def spend(self, work: int) -> None:
        """Charge interpreter work, sending a heartbeat now and then. Raises `Unsupported` past the limit."""
        self.work += work
        if self.work >= self._next_heartbeat:
            self._next_heartbeat = self.work + _WORK_PER_HEARTBEAT
            self._heartbeat(30)
            if self.work > self.most_work:
                advice = "If the case is small, check that the loop at that line ends."
                raise Unsupported(
                    "a case with this much work", self._batch.line if self._batch else None, advice
                )

    def close(self) -> None:
        if self._batch:
            self._batch.close()
        self._batch = None

    def zero(self, name: str) -> None:
        """Run a `@zero` step on the named buffer or workspace."""
        region = self.named[name]
        region.data[: region.size] = 0
        region.cached = np.ones(region.data.size // 32 + 1, bool)
        self.tallies.append(Tally(written_sectors=region.size // 32))
        self.spend(region.size // 8)

    def launch(self, code: DecodedModule, kernel: Kernel, launch: Launch, module_number: int = 0) -> None:
        """Run every block of a launch, in batches. Raises `Stop` if it cannot finish."""
        self.module, self.loaded = code.module, self.memory.load(code.module, module_number)
        buffers = dict(self.memory.buffers)
        try:
            self._launch(code, kernel, launch)
        finally:
            self.memory.buffers = buffers  # Without the launch's parameters.

    def _launch(self, code: DecodedModule, kernel: Kernel, launch: Launch) -> None:
        if not (function := self.module.functions.get(kernel.symbol)):
            raise Unsupported(f"the kernel `{launch.kernel}`, which has no PTX")
        blocks, per_sm = math.prod(launch.grid), chip.blocks_per_sm(kernel, launch)
        _check_launch(function, launch, per_sm, "unsupported" if self.is_lenient else "runtime_error")
        parameters = self._parameters(function, launch)
        tally = Tally(blocks, chip.warps_per_block(launch), per_sm)
        self.tallies.append(tally)
        size, block_bytes = _batch_size(code, function, kernel, launch)
        room = per_sm * chip.INFO.sm_count
        size, started, work_before = min(size, room), 0, self.work
        # Usually one batch runs at a time. If it waits for other blocks, more start while the chip has room.
        running: list[Scheduler] = []
        while running or started < blocks:
            resident = sum(each.batch.block_count for each in running)
            if count := min(size, blocks - started, room - resident):
                if (resident + count) * block_bytes > _RESIDENT_BYTES:
                    raise Unsupported("this many blocks that wait for each other", launch.line or None)
                batch = Batch(self, launch, started, count)
                if self._timed:
                    batch.meter = Meter(batch, tally, _l1_sectors(kernel, launch, per_sm))
                running.append(Scheduler(batch, code, function, parameters))
                started += count
                self.spend(200_000 + 10 * batch.count)
            states = [self._turn(each) for each in running]
            if not count and set(states) == {"stuck"}:
                raise running[0].deadlock()
            running = [each for each, state in zip(running, states, strict=True) if state != "done"]
            spent = self.work - work_before
            if not running and spent > MOST_WORK // 10 and spent * blocks // started > 4 * MOST_WORK:
                raise Unsupported(f"a case with this much work ({blocks} blocks of {launch.kernel})")

    def _turn(self, scheduler: Scheduler) -> str:
        """Let one batch run until it ends or must wait, and return the scheduler's state."""
        self._batch = batch = scheduler.batch
        state = scheduler.run()
        if state == "done":
            if batch.meter:
                batch.meter.finish()
            batch.close()
        elif state == "stuck" and not scheduler.is_polling:
            raise scheduler.deadlock()
        return state

    def _parameters(self, function: Function, launch: Launch) -> dict[str, Array]:
        """Put the launch's arguments in memory, and return each parameter's address."""
        self.grid_barrier = 0
        if launch.cooperative:
            self.grid_barrier = self.memory.add("the grid's barrier", 32, np.zeros(32, np.uint8)).base
        symbols = {}
        for parameter, argument in zip(function.parameters, launch.args, strict=True):
            assert not isinstance(argument, TensorMap), "the device refuses these before any launch"
            raw = argument_bytes(argument, lambda name: self.named[name].base)
            if len(raw) != parameter.size:
                raise Unsupported(
                    f"a {len(raw)}-byte argument for a {parameter.size}-byte parameter", launch.line
                )
            data = np.frombuffer(raw.ljust(padded(len(raw)), b"\0"), np.uint8)
            region = self.memory.add("a kernel parameter", len(raw), data, space="param")
            region.is_writable = False
            symbols[parameter.name] = np.array([region.base], np.uint64)
        return symbols


def _batch_size(code: DecodedModule, function: Function, kernel: Kernel, launch: Launch) -> tuple[int, int]:
    """Return how many blocks to run together, and roughly the bytes that each needs."""
    threads, shared = math.prod(launch.block), kernel.static_shared_bytes + launch.shared_bytes
    live = max(len(block.live_in) for block in code.blocks(function))
    local = sum(variable.size for variable in function.variables.values() if variable.space == "local")
    private = threads * (8 * max(live, kernel.registers) + max(local, kernel.stack_bytes) + 64)
    size = min(_LANES // threads, _BATCH_SHARED_BYTES // max(shared, 1), _BATCH_THREAD_BYTES // private)
    return max(size, 1), private + 8 * shared


def _check_launch(function: Function, launch: Launch, per_sm: int, status: FailureStatus) -> None:
    """Raise `Stop` for a launch that the driver would refuse."""
    threads, problem = math.prod(launch.block), ""
    for kind, text in re.findall(r"\.(maxntid|reqntid)\s+([\d,\s]+)", function.attributes):
        bound = math.prod(map(int, text.replace(",", " ").split()))
        if threads > bound or (kind == "reqntid" and threads != bound):
            problem = f"its block has {threads} threads, but its launch bounds say {bound}"
    if per_sm == 0:
        problem = (
            f"a block of {threads} threads needs more registers or shared memory than a multiprocessor has"
        )
    elif launch.cooperative and math.prod(launch.grid) > (room := per_sm * chip.INFO.sm_count):
        problem = f"a cooperative grid must fit on the device at once, which holds {room} of these blocks"
    if problem:
        raise Stop(status, f"{launch.kernel} cannot be launched: {problem}.", launch.line or None)


def _l1_sectors(kernel: Kernel, launch: Launch, per_sm: int) -> int:
    """Return each resident block's share of L1, in 32-byte sectors."""
    resident = min(per_sm, math.ceil(math.prod(launch.grid) / chip.INFO.sm_count))
    share = model.L1_BYTES // resident - kernel.static_shared_bytes - launch.shared_bytes
    # Rounded up, since a direct-mapped table has more conflicts than the real cache.
    return 1 << max(share // 32, 32).bit_length()
