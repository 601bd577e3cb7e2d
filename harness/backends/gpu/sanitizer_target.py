"""The process that compute-sanitizer or Nsight Compute watches. It uses plain, exact-size allocations.

A recording needs its own addresses, so there an allocation is whole pages.
"""

import json
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from harness.backends.gpu.driver import CudaError, Gpu, call, cu
from harness.backends.gpu.memory import upload
from harness.backends.gpu.recorded_memory import AddressWindow, free_all
from harness.backends.gpu.recorded_modules import ModuleShelf, RecordedModules
from harness.backends.gpu.recorded_steps import StepQueue
from harness.backends.gpu.stream import LoadedArtifact, Stream
from harness.backends.gpu.toolkit import HOLD_FILE
from harness.backends.interface import Program
from harness.common.file_locks import file_lock
from harness.model.buffers import Buffer, ValueSet
from harness.model.plan import Zero
from harness.model.recording import KernelLaunch, Span

T = TypeVar("T")


class TimeBox:
    """Ends runs early. Leaving out any step but the last ones could cause false findings."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.seconds: float | None = None
        self.stopped_after: int | None = None

    def pace(self, steps: Iterable[T]) -> Iterator[T]:
        """Yield a run's steps to be queued, until they have run for `seconds`."""
        started, before = time.monotonic(), self._stream.launched
        for step in steps:
            if self.seconds is not None and (made := self._stream.launched - before):
                self._stream.synchronize()
                if time.monotonic() - started > self.seconds:
                    self.stopped_after = min(made, self.stopped_after or made)
                    return
            yield step


class PlainRun:
    """One program on plain allocations, ready to queue.

    Outputs and workspaces are left uninitialized, so that initcheck sees a read of what nothing wrote.
    """

    def __init__(
        self, stream: Stream, buffers: tuple[Buffer, ...], program: Program, values: ValueSet
    ) -> None:
        self.sizes = {buffer.name: buffer.span_bytes for buffer in buffers} | program.plan.workspaces
        padding = {buffer.name: buffer.padding for buffer in buffers}
        self.addresses = {
            name: int(call(cu.cuMemAlloc(max(1, size + padding.get(name, 0)))))
            for name, size in self.sizes.items()
        }
        for name, nbytes in padding.items():
            if nbytes:
                call(cu.cuMemsetD8(self.addresses[name] + self.sizes[name], 0, nbytes))
        for name, array in values.inputs.items():
            upload(self.addresses[name], array)
        self._stream = stream
        loaded = LoadedArtifact(program.artifact)
        self._steps = [
            self.bind_zero(step.name)
            if isinstance(step, Zero)
            else stream.bind_launch(loaded, step, self.addresses)
            for step in program.plan.steps
            if not isinstance(step, Zero) or self.sizes[step.name]
        ]

    def bind_zero(self, name: str) -> Callable[[], None]:
        return lambda: call(
            cu.cuMemsetD8Async(self.addresses[name], 0, self.sizes[name], self._stream.handle)
        )

    def queue(self, box: TimeBox | None = None) -> None:
        for step in box.pace(self._steps) if box else self._steps:
            step()


class RecordedRuns:
    """Replays recordings one after another, on one stream. As in a plain run, scratch is left uninitialized."""

    def __init__(self, gpu: Gpu, stream: Stream, box: TimeBox) -> None:
        self._window, self._steps, self._shelf = AddressWindow(gpu), StepQueue(stream, 1), ModuleShelf()
        self._stream, self._box = stream, box

    def run(
        self, buffers: tuple[Buffer, ...], program: Program, values: ValueSet, profiled: Sequence[int]
    ) -> None:
        """Replay the first call. A profiler is on for the launches whose positions are `profiled`."""
        recording, spans = program.timed, program.timed.buffers
        regions = self._window.map(Span(spans[b.name].address, b.span_bytes + b.padding) for b in buffers)
        regions += self._window.map_own(recording)
        for buffer in buffers:
            upload(spans[buffer.name].end, np.zeros(buffer.padding, np.uint8))
        for name, array in values.inputs.items():
            upload(spans[name].address, array)
        for address, data in recording.prepared:
            upload(address, np.frombuffer(data, np.uint8))
        modules = RecordedModules(self._shelf, "", recording)
        first = self._stream.launched
        steps = recording.calls[0].steps
        for step, queue in self._box.pace(zip(steps, self._steps.bind(steps, modules), strict=True)):
            is_profiled = isinstance(step, KernelLaunch) and self._stream.launched - first in profiled
            if is_profiled:
                call(cu.cuProfilerStart())
            queue()
            if is_profiled:
                call(cu.cuProfilerStop())
        self._stream.synchronize()
        modules.release()
        free_all(regions)


def main(ordinal: int, work_file: Path, notes_file: Path, profiled: Sequence[int] = ()) -> None:
    """Run the pickled work, noting each buffer's address and whether every run came to its end.

    The addresses let a finding name its buffer.
    """
    gpu = Gpu(ordinal)
    notes_file.touch()
    with file_lock(notes_file.with_name(HOLD_FILE)):
        pass
    work = pickle.loads(work_file.read_bytes())
    gpu.enter()
    stream = Stream()
    box = TimeBox(stream)
    recorded = RecordedRuns(gpu, stream, box) if any(program.recordings for _, program, *_ in work) else None
    names: dict[str, str] = {}
    started = time.monotonic()

    def note(addresses: Mapping[str, int], completed: bool = False) -> None:
        names.update({hex(address): name for name, address in addresses.items()})
        notes = {"names": names, "completed": completed, "stopped_after": box.stopped_after}
        notes_file.write_text(json.dumps(notes | {"busy_s": time.monotonic() - started}))

    for buffers, program, values, seconds in work:
        box.seconds = seconds
        run = None if recorded else PlainRun(stream, buffers, program, values)
        note(run.addresses if run else {})
        try:
            if run:
                run.queue(box)
            elif recorded:
                recorded.run(buffers, program, values, profiled)
            stream.synchronize()
        except CudaError:
            return
    note({}, completed=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), list(map(int, sys.argv[4:])))
