"""Runs the steps of host code: its launches, memsets and copies. The jail and the replay share this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import as_strided

from harness.backends.sim import chip
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Stop, Unsupported
from harness.backends.sim.launch import Execution
from harness.backends.sim.memory import GlobalMemory, Region, slot_of
from harness.backends.sim.model import Tally
from harness.backends.sim.ptx import Function
from harness.common.symbols import kernel_name
from harness.model.artifact import Kernel
from harness.model.plan import Launch
from harness.model.recording import (
    CLUSTER,
    COOPERATIVE,
    DEPENDS_ON_VALUES,
    Copy,
    Fill,
    KernelLaunch,
    Span,
    Step,
    Upload,
)

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_STEP_WORK = 20_000


@dataclass(frozen=True)
class StepRunner:
    """Runs steps one after another, and raises `Stop` for one that fails."""

    execution: Execution
    modules: Mapping[int, DecodedModule]
    kernels: Mapping[str, Kernel]
    """What the build reported of each kernel, by symbol."""

    def run(self, step: Step) -> None:
        if isinstance(step, KernelLaunch):
            self._launch(step)
            return
        tally = Tally()
        self.execution.tallies.append(tally)
        if isinstance(step, Fill):
            target = self._rows("A memset", step.target, step.rows, step.pitch, tally, writes=True)
            pattern = np.frombuffer(step.value.to_bytes(4, "little")[: step.width], np.uint8)
            target[:] = np.tile(pattern, step.count)
        elif isinstance(step, Copy):
            source = self._rows("A copy", step.source, step.rows, step.source_pitch, tally, writes=False)
            self._rows("A copy", step.target, step.rows, step.pitch, tally, writes=True)[:] = source.copy()
        else:
            data, tally.host_bytes = step.content.data, len(step.content.data)
            held = self._rows("A copy", step.content.span, 1, 0, tally, writes=isinstance(step, Upload))
            if isinstance(step, Upload):
                held[:] = np.frombuffer(data, np.uint8)
            elif held.tobytes() != data:
                raise Stop("runtime_error", DEPENDS_ON_VALUES.format(size=len(data)))

    def _launch(self, step: KernelLaunch) -> None:
        launch, code = shape_of(step), self.modules[step.module]
        if not (function := code.module.functions.get(step.symbol)):
            raise damaged(f"it launches {launch.kernel}, which its module lacks")
        if not (kernel := self.kernels.get(step.symbol)):
            raise Unsupported(f"the kernel `{launch.kernel}`, which the build did not report")
        if max(np.frombuffer(dict(step.attributes).get(CLUSTER, bytes(12))[:12], "<u4")) > 1:
            raise Unsupported("a cluster launch")
        if not chip.has_legal_shape(launch):
            raise damaged(f"it launches {launch.kernel} with a grid or block that no GPU allows")
        spans = parameter_spans(function)
        if len(step.parameters) != (spans[-1].end if spans else 0):
            raise damaged(f"it launches {launch.kernel} with parameters of the wrong size")
        args = tuple(step.parameters[span.address : span.end] for span in spans)
        self.execution.launch(code, kernel, launch.model_copy(update={"args": args}), step.module)

    def _rows(self, what: str, span: Span, rows: int, pitch: int, tally: Tally, writes: bool) -> Array:
        """Return a view of the rows that a memset or copy reads or writes, and count their traffic."""
        region, start = locate(self.execution.memory, what, span)
        if writes and region.buffer and not region.is_writable:
            text = f"{what} writes {region.describe(start)}, which is an input and must not be changed."
            raise Stop("runtime_error", text)
        row_bytes = span.size - (rows - 1) * pitch
        if region.cached is None:
            region.cached = np.zeros(region.data.size // 32 + 1, bool)
        cached = region.cached[start // 32 : (start + span.size + 31) // 32]
        sectors = rows * row_bytes // 32
        if writes:
            tally.written_sectors += sectors
        else:
            tally.dram_sectors += min(sectors, int(np.count_nonzero(~cached)))
        cached[:] = True
        self.execution.spend(_STEP_WORK + span.size // 8)
        return as_strided(region.data[start:], (rows, row_bytes), (pitch, 1))


def locate(memory: GlobalMemory, what: str, span: Span) -> tuple[Region, int]:
    """Return the region that holds a span, and the span's offset in it. `what` begins the message if none does."""
    region = memory.find(slot_of(span.address))
    if region and Span(region.base, region.size).holds(span):
        return region, span.address - region.base
    where = f"does not fit in {region.name}, which has {region.extent}" if region else "lies in no allocation"
    raise Stop("runtime_error", f"{what} of {span.size:,} bytes {where}. Check its size and its pointers.")


def parameter_spans(function: Function) -> list[Span]:
    """Return the offset and size of each of a kernel's parameters, in the bytes that a launch passes."""
    spans, end = [], 0
    for parameter in function.parameters:
        spans.append(Span(end + -end % parameter.alignment, parameter.size))
        end = spans[-1].end
    return spans


def shape_of(step: KernelLaunch) -> Launch:
    """Return a recorded launch as a planned one, without its arguments."""
    return Launch(
        kernel=kernel_name(step.symbol),
        grid=step.grid,
        block=step.block,
        shared_bytes=step.shared_bytes,
        cooperative=any(dict(step.attributes).get(COOPERATIVE, b"")[:4]),
    )


def unknown_kernel(symbol: str) -> Kernel:
    """Return the resources to assume of a kernel that the build did not report."""
    return Kernel(
        symbol=symbol,
        parameters=(),
        registers=0,
        static_shared_bytes=0,
        stack_bytes=0,
        spill_store_bytes=0,
        spill_load_bytes=0,
    )


def damaged(problem: str) -> Stop:
    """Return the failure for a recording that the stand-in runtime cannot have written."""
    advice = "Host code must leave the recorder and its files alone."
    return Stop("runtime_error", f"The recording is damaged: {problem}. {advice}")
