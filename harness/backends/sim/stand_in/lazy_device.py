"""The device that host code sees in the jail. It queues work, and simulates it only when something can tell."""

import collections
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Unsupported, stopping_on_gaps
from harness.backends.sim.launch import Execution
from harness.backends.sim.memory import (
    ALLOCATION_SLOTS,
    MEMORY_BYTES,
    MOST_MODULES,
    MOST_VARIABLES,
    GlobalMemory,
    slot_of,
)
from harness.backends.sim.ptx import PtxModule, Variable
from harness.backends.sim.steps import StepRunner, locate
from harness.model.artifact import Kernel
from harness.model.buffers import Buffer
from harness.model.recording import Content, Copy, Fill, KernelLaunch, Span, Step

_LITERALS = ("$str", "__unnamed_")
"""How the names of the compiler's own strings begin. They are declared as writable variables."""


@dataclass(frozen=True)
class _Free:
    slot: int


class LazyDevice:
    """Simulated memory and modules, with the work that has not been run on them yet."""

    def __init__(self, kernels: Mapping[str, Kernel]) -> None:
        self.kernels = kernels
        self.memory = GlobalMemory()
        self.modules: dict[int, DecodedModule] = {}
        self.live: dict[int, int] = {}
        """The size of each allocation that has not been freed, by address."""
        self._has_exposed_a_variable = False
        self._pending: collections.deque[Step | Content | _Free] = collections.deque()
        self._slots = itertools.cycle(ALLOCATION_SLOTS)

    def load(self, ptx: bytes) -> int:
        """Load a module, and return its number."""
        number, code = len(self.modules), _decoded(ptx)
        if number == MOST_MODULES or len(code.module.variables) > MOST_VARIABLES:
            raise Unsupported("this many modules, or a module with this many variables")
        self.modules[number] = code
        self.memory.load(code.module, number)
        return number

    def variables(self, module: int) -> Iterator[tuple[Variable, int]]:
        """Yield each of a module's `__device__` and `__constant__` variables, with its address."""
        loaded = self.memory.load(self.modules[module].module, module)
        for variable in loaded.declared.values():
            if variable.space in ("global", "const") and variable.size:
                yield variable, loaded.symbols[variable.name]

    def expose(self, module: int, name: str) -> Span | None:
        """Return a variable's span for the host code, which may then pass its address to any kernel."""
        for variable, address in self.variables(module):
            if variable.name == name:
                self._has_exposed_a_variable |= variable.space == "global"
                return Span(address, variable.size)
        return None

    def place(self, buffers: Sequence[Buffer]) -> None:
        """Make a case's buffers, in place of the last one's."""
        self.settle()
        self.memory.buffers = {}
        for buffer in buffers:
            self.memory.add_buffer(buffer)

    def allocate(self, size: int) -> int:
        if sum(self.live.values()) + size > MEMORY_BYTES or len(self.live) == len(ALLOCATION_SLOTS):
            raise Unsupported(f"host code with over {MEMORY_BYTES >> 20} MiB of allocations")
        held = self.memory.allocations
        if sum(region.size for region in held.values()) > 4 * MEMORY_BYTES or len(held) == len(
            ALLOCATION_SLOTS
        ):
            self.finish()
        address = self.memory.allocate(next(slot for slot in self._slots if slot not in held), size).base
        self.live[address] = size
        return address

    def free(self, address: int) -> None:
        del self.live[address]
        self._pending.append(_Free(slot_of(address)))

    def is_freed(self, address: int) -> bool:
        """Return whether an address is in an allocation that lasts only until the queued work has run."""
        region = self.memory.allocations.get(slot_of(address))
        return region is not None and region.base not in self.live

    def queue(self, work: Step | Content) -> None:
        """Queue a step of the host code's, or else some bytes that the harness writes."""
        self._pending.append(work)

    def read(self, span: Span) -> bytes:
        self.finish()
        region, start = locate(self.memory, "A copy", span)
        return region.data[start : start + span.size].tobytes()

    def finish(self) -> None:
        """Run all the queued work. Raises `Stop` if a kernel faults."""
        while self._pending:
            work = self._pending.popleft()
            if isinstance(work, _Free):
                del self.memory.allocations[work.slot]
            elif isinstance(work, Content):
                region, start = locate(self.memory, "A copy", work.span)
                region.data[start : start + len(work.data)] = np.frombuffer(work.data, np.uint8)
            else:
                execution = Execution(self.memory, lambda seconds: None, timed=False, is_lenient=False)
                with stopping_on_gaps():
                    StepRunner(execution, self.modules, self.kernels).run(work)

    def settle(self) -> None:
        """Bring the live allocations and the variables up to date. Work that cannot reach them is dropped."""
        if not any(map(self._may_leave_state, self._pending)):
            self._pending = collections.deque(w for w in self._pending if isinstance(w, Content | _Free))
        self.finish()

    def _may_leave_state(self, work: Step | Content | _Free) -> bool:
        if isinstance(work, Content | _Free):
            return False
        if isinstance(work, KernelLaunch):
            module = self.modules[work.module].module
            return bool(self.live) or self._has_exposed_a_variable or _names_a_variable(module, work.symbol)
        address = work.address if isinstance(work, Fill | Copy) else work.content.address
        return slot_of(address) not in self.memory.buffers and not self.is_freed(address)


@functools.lru_cache(maxsize=64)
def _decoded(ptx: bytes) -> DecodedModule:
    return DecodedModule(ptx.decode(errors="replace"))


@functools.cache
def _names_a_variable(module: PtxModule, kernel: str) -> bool:
    """Return whether a kernel, or a function or table that it names, names a writable variable."""
    seen, waiting = set[str](), {kernel}
    while waiting:
        seen.add(name := waiting.pop())
        if variable := module.variables.get(name):
            if variable.space == "global" and not name.startswith(_LITERALS):
                return True
            waiting.update(re.findall(r"[\w$]+", variable.initial))
        elif function := module.functions.get(name):
            operands = (o for each in function.body if not isinstance(each, str) for o in each.operands)
            waiting.update(item.text for operand in operands for item in (operand, *operand.items))
        waiting -= seen
    return False
