"""Times a run from its first kernel's start to its last kernel's end."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from harness.device import Timer
from harness.errors import MachineError
from harness.gpu.cupti import KernelTrace
from harness.gpu.driver import call, cu
from harness.gpu.stream import Stream


class Stopwatch(Protocol):
    name: Timer
    tick_ns: float

    def span(self) -> contextlib.AbstractContextManager[None]:
        """Times what is queued inside."""

    def collect(self) -> list[float]:
        """Nanoseconds for each span completed since the last call. The stream must be idle."""


class CuptiStopwatch:
    """Reads the GPU's own record of each kernel, so that no launch overhead is in the figure."""

    name: Timer = "cupti"
    tick_ns = 32.0

    def __init__(self, stream: Stream) -> None:
        self._trace, self._stream = KernelTrace(), stream
        self._spans: list[tuple[int, int]] = []
        self._collected = stream.launched

    @contextlib.contextmanager
    def span(self) -> Iterator[None]:
        first = self._stream.launched - self._collected
        yield
        self._spans.append((first, self._stream.launched - self._collected))

    def collect(self) -> list[float]:
        # A record is known by its place in the stream, never by its name, which a candidate chooses.
        records, spans = sorted(self._trace.drain()), self._spans
        launched = self._stream.launched - self._collected
        self._spans, self._collected = [], self._stream.launched
        if len(records) != launched or not all(0 < start < end for start, end in records):
            raise MachineError(
                f"CUPTI returned {len(records)} records for {launched} launches, or records without times. "
                "Stop other profilers, or set KERNEL_MCP_TIMER=events."
            )
        return [max(end for _, end in records[first:last]) - records[first][0] for first, last in spans]


class EventStopwatch:
    """CUDA events, which add a few microseconds to every figure."""

    name: Timer = "events"
    tick_ns = 500.0

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._spans: list[tuple[Any, Any]] = []

    @contextlib.contextmanager
    def span(self) -> Iterator[None]:
        start, end = call(cu.cuEventCreate(0)), call(cu.cuEventCreate(0))
        self._spans.append((start, end))
        call(cu.cuEventRecord(start, self._stream.handle))
        try:
            yield
        finally:
            cu.cuEventRecord(end, self._stream.handle)

    def collect(self) -> list[float]:
        spans, self._spans = self._spans, []
        durations = [1e6 * call(cu.cuEventElapsedTime(start, end)) for start, end in spans]
        for start, end in spans:
            cu.cuEventDestroy(start)
            cu.cuEventDestroy(end)
        return durations


def best_stopwatch(stream: Stream, any_launch: Callable[[], None]) -> tuple[Stopwatch, tuple[str, ...]]:
    """CUPTI if it can time a trial launch, else events, with a note that says why."""
    if os.environ.get("KERNEL_MCP_TIMER") == "events":
        reason = "KERNEL_MCP_TIMER asks for it"
    else:
        try:
            stopwatch = CuptiStopwatch(stream)
            any_launch()
            stream.synchronize()
            stopwatch.collect()
        except (MachineError, OSError, RuntimeError) as error:  # The last two: the library is missing.
            reason = f"CUPTI does not start ({str(error).splitlines()[0][:200]})"
        else:
            return stopwatch, ()
    return EventStopwatch(stream), (f"The timer is CUDA events, which hide small gains, because {reason}.",)
