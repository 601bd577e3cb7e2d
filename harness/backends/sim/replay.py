"""Replays one call of a recording, which is untrusted: each address in it is checked against the memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.interface import Program
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Unsupported
from harness.backends.sim.launch import Execution
from harness.backends.sim.memory import (
    ALLOCATION_SLOTS,
    MEMORY_BYTES,
    MOST_MODULES,
    MOST_VARIABLES,
    allocation_address,
    elements_of,
    slot_of,
)
from harness.backends.sim.steps import StepRunner, damaged, locate
from harness.model.artifact import Artifact, Kernel
from harness.model.buffers import Buffer
from harness.model.recording import Content, Module, Span

if TYPE_CHECKING:
    from harness.model.dtypes import Array

MOST_PTX_BYTES = 16 << 20
_MOST_BLOCK_BYTES = 4 * MEMORY_BYTES
"""No address is used twice, so a recording holds what both of its calls allocated and freed."""


class RecordedCall:
    """A program's first call, on new memory, or its second, on the memory that the first one left."""

    def __init__(
        self, program: Program, is_second: bool, execution: Execution, decode: Callable[[str], DecodedModule]
    ) -> None:
        self._recording, self._is_second = program.timed, is_second
        self._call, self._memory = self._recording.calls[is_second], execution.memory
        modules = {}
        for number, module in self._recording.modules.items():
            execution.spend(100_000 + 50 * len(module.image))
            modules[number] = decode(_text_of(module))
        self._steps = StepRunner(execution, modules, kernels_by_symbol(program.artifact))

    def prepare(self, buffers: Sequence[Buffer]) -> dict[str, Array]:
        """Set up the host code's memory, and return a view of each output that it returns, full of poison."""
        if not self._is_second:
            self._allocate()
            for number, module in self._recording.modules.items():
                self._load(number, module)
        returned = {}
        for buffer in buffers:
            if (address := self._call.returned.get(buffer.name)) is not None:
                data = self._bytes_at(Span(address, buffer.nbytes))
                data[:] = self._memory.poison(buffer.nbytes, buffer.element.poison_word)[: buffer.nbytes]
                returned[buffer.name] = elements_of(buffer, data)
        return returned

    def run(self) -> None:
        for step in self._call.steps:
            self._steps.run(step)

    def state(self) -> tuple[bytes, ...]:
        """Return what each part of the recording's `state` holds now."""
        return tuple(self._bytes_at(each.span).tobytes() for each in self._recording.state)

    def _allocate(self) -> None:
        if sum(block.size for block in self._recording.blocks) > _MOST_BLOCK_BYTES:
            raise Unsupported(f"host code that allocates over {_MOST_BLOCK_BYTES >> 20} MiB in two calls")
        for block in self._recording.blocks:
            slot = slot_of(block.address)
            if slot not in ALLOCATION_SLOTS or block.address != allocation_address(slot):
                raise damaged("it has an allocation at an address that cudaMalloc never gives")
            self._memory.allocate(slot, block.size)
        for content in self._recording.prepared:
            self._restore(content)

    def _load(self, number: int, module: Module) -> None:
        parsed = self._steps.modules[number].module
        if number >= MOST_MODULES or len(parsed.variables) > MOST_VARIABLES:
            raise damaged("it has too many modules or variables")
        symbols = self._memory.load(parsed, number).symbols
        for variable in module.variables:
            declared = parsed.variables.get(variable.name)
            if not declared or variable.span != (symbols[variable.name], declared.size):
                raise damaged("it has a variable that its module lacks")
            if variable.data is not None:
                self._restore(Content(variable.span.address, variable.data))

    def _restore(self, content: Content) -> None:
        self._bytes_at(content.span)[:] = np.frombuffer(content.data, np.uint8)

    def _bytes_at(self, span: Span) -> Array:
        region, start = locate(self._memory, "A range", span)
        return region.data[start : start + span.size]


def kernels_by_symbol(artifact: Artifact) -> dict[str, Kernel]:
    return {kernel.symbol: kernel for kernel in artifact.kernels.values()}


def _text_of(module: Module) -> str:
    if len(module.image) > MOST_PTX_BYTES:
        raise Unsupported(f"a module with over {MOST_PTX_BYTES >> 20} MiB of PTX")
    return module.image.decode(errors="replace")
