"""Times a run from its first kernel's start to its last kernel's end."""

import bisect
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from harness.backends.gpu.cupti import KernelTrace, Record
from harness.backends.gpu.driver import call, cu
from harness.backends.gpu.stream import Stream
from harness.model.device import Timer
from harness.model.errors import MachineError, TaskError

_QUEUED_GAP_NS = 1500
"""About the pause between two kernels that were both already queued. Any more is the host's doing."""
_MOST_QUEUED = 1000
"""About how many launches a held stream takes. After those the GPU may have to wait for the host."""
_DOUBTFUL_SHARE = 1 / 3
"""How much of such a call's pauses may be the host's, since those that are cut would else last about 1 µs."""
KEPT_MODULE_NS = 750.0
"""How much longer a kernel can read in one process than in another, if its module is not loaded anew."""


class Timing(NamedTuple):
    """A span's time, and that of each kernel in it in the order of launch, where the timer can tell."""

    ns: float
    kernel_ns: tuple[float, ...] = ()
    active_ns: float | None = None
    doubt_ns: float = 0.0
    excused_ns: float = 0.0


class Stopwatch(Protocol):
    """Times spans of work on a stream. "Foreign" work is a library's, which the stream does not count."""

    name: Timer
    tick_ns: float

    def span(self, mark: Callable[[], None] | None = None) -> contextlib.AbstractContextManager[None]:
        """Time what is queued inside.

        Work that may have copies or memsets needs a kernel just before it, and `mark`, which launches one after.
        """

    def expect_foreign(self) -> None:
        """Prepare for a library or a recording to queue work, which may have copies and memsets."""

    def settle_foreign(self, timed: bool) -> None:
        """Account for a library's work, which has ended with nothing queued after it.

        If `timed`, that work was the last span.
        """

    def forget_foreign(self) -> None:
        """Drop what a library did between runs, such as a reference that computes on the GPU."""

    def collect(self) -> list[Timing]:
        """Return the time of each span completed since the last call. The stream must be idle."""


class CuptiStopwatch:
    """Reads the GPU's own record of each kernel, so that no launch overhead is in the figure."""

    name: Timer = "cupti"
    tick_ns = 32.0

    def __init__(self, stream: Stream, trace: KernelTrace) -> None:
        self._trace, self._stream = trace, stream
        self._spans: list[tuple[int, int, bool]] = []
        self._collected = stream.launched
        self._durations: list[Timing] = []
        self._sees_copies = False

    @contextlib.contextmanager
    def span(self, mark: Callable[[], None] | None = None) -> Iterator[None]:
        first = self._stream.launched - self._collected
        yield
        self._spans.append((first, self._stream.launched - self._collected, bool(mark)))
        if mark:
            mark()

    def expect_foreign(self) -> None:
        if not self._sees_copies:
            self._trace.include_copies()
            self._sees_copies = True

    def settle_foreign(self, timed: bool) -> None:
        if timed:
            self._spans.pop()
        foreign = self._settle(allow_foreign=True)
        if timed:
            self._durations.append(timing_of_library(foreign))

    def forget_foreign(self) -> None:
        self._trace.drain()
        self._collected = self._stream.launched

    def collect(self) -> list[Timing]:
        self._settle(allow_foreign=False)
        durations, self._durations = self._durations, []
        return durations

    def _settle(self, allow_foreign: bool) -> list[Record]:
        """Work out the spans so far, and return the records that follow the stream's own."""
        # A record is known by its place in the stream, never by its name, which a candidate chooses.
        records, spans = self._trace.drain(), self._spans
        launched = self._stream.launched - self._collected
        self._spans, self._collected = [], self._stream.launched
        kernels = [record for record in records if record.is_kernel]
        own = kernels[:launched] if allow_foreign else kernels
        if len(own) != launched or not all(0 < record.start_ns < record.end_ns for record in own):
            raise MachineError(
                f"CUPTI returned {len(own)} records for {launched} launches, or records without times. "
                "Stop other profilers, or set KERNEL_MCP_TIMER=events."
            )
        copies = [record for record in records if not record.is_kernel]
        for first, last, is_marked in spans:
            within = (
                slice(bisect.bisect(copies, own[first - 1]), bisect.bisect(copies, own[last]))
                if is_marked
                else slice(0)
            )
            self._durations.append(timing_of(own[first:last], copies[within]))
        return [record for record in records if not own or record > own[-1]]


def timing_of(kernels: Sequence[Record], copies: Sequence[Record]) -> Timing:
    """Return the time from the first start to the last end, with each kernel's own."""
    everything = sorted([*kernels, *copies])
    if not everything:
        return Timing(0)
    ns, active_ns = _span_ns(everything), busy_span_ns(everything, longest_gap_ns=0)
    doubt_ns = excused_ns = 0.0
    if len(everything) > _MOST_QUEUED:
        whole_ns, ns, queued = ns, busy_span_ns(everything), everything[:_MOST_QUEUED]
        doubt_ns = _DOUBTFUL_SHARE * (ns - active_ns)
        # The first steps were queued in time, so their gaps show what the rest would have been.
        cut_ns = (_span_ns(queued) - busy_span_ns(queued)) * (len(everything) - 1) / (_MOST_QUEUED - 1)
        excused_ns = min(cut_ns, whole_ns - ns)
    in_order = sorted(kernels, key=lambda record: record.launch_number)
    own_ns = tuple(record.end_ns - record.start_ns for record in in_order)
    return Timing(ns, own_ns, active_ns, doubt_ns, excused_ns)


def timing_of_library(records: Sequence[Record]) -> Timing:
    """Return the time of a vendor's call. If any gap had to be cut, the GPU may have waited for the host."""
    ns, active_ns = busy_span_ns(records), busy_span_ns(records, longest_gap_ns=0)
    has_waited = ns < _span_ns(records) or len(records) > _MOST_QUEUED
    return Timing(ns, (), active_ns, _DOUBTFUL_SHARE * (ns - active_ns) if has_waited else 0.0)


def _span_ns(records: Sequence[Record]) -> float:
    return max(record.end_ns for record in records) - records[0].start_ns


def busy_span_ns(records: Sequence[Record], longest_gap_ns: int = _QUEUED_GAP_NS) -> float:
    """Return the time from the first start to the last end, with each idle gap cut to at most this length.

    A library may wait for the GPU in the middle of a call.
    """
    if not records:
        raise TaskError("The vendor call did no work on the GPU.")
    total, reached = 0, records[0].start_ns
    for start, end, *_ in records:
        total += max(0, end - reached) - max(0, start - reached - longest_gap_ns)
        reached = max(reached, end)
    return total


class EventStopwatch:
    """Times with CUDA events, which add a few microseconds to every figure."""

    name: Timer = "events"
    tick_ns = 500.0

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._spans: list[tuple[Any, Any]] = []

    @contextlib.contextmanager
    def span(self, mark: Callable[[], None] | None = None) -> Iterator[None]:
        start, end = call(cu.cuEventCreate(0)), call(cu.cuEventCreate(0))
        self._spans.append((start, end))
        call(cu.cuEventRecord(start, self._stream.handle))
        try:
            yield
        finally:
            cu.cuEventRecord(end, self._stream.handle)

    def expect_foreign(self) -> None:
        """Do nothing: events bracket a library's work like any other, its host gaps included."""

    def settle_foreign(self, timed: bool) -> None:
        """Do nothing, as in `expect_foreign`."""

    def forget_foreign(self) -> None:
        """Do nothing: events record nothing between spans."""

    def collect(self) -> list[Timing]:
        spans, self._spans = self._spans, []
        durations = [Timing(1e6 * call(cu.cuEventElapsedTime(start, end))) for start, end in spans]
        for start, end in spans:
            cu.cuEventDestroy(start)
            cu.cuEventDestroy(end)
        return durations


def best_stopwatch(stream: Stream, any_launch: Callable[[], None]) -> tuple[Stopwatch, tuple[str, ...]]:
    """Return the CUPTI stopwatch if it can time a trial launch, or else events and a note that says why."""
    if os.environ.get("KERNEL_MCP_TIMER") == "events":
        reason = "KERNEL_MCP_TIMER asks for it"
    else:
        try:
            with contextlib.ExitStack() as undo:
                trace = KernelTrace()
                undo.callback(trace.stop)
                stopwatch = CuptiStopwatch(stream, trace)
                any_launch()
                stream.synchronize()
                stopwatch.collect()
                undo.pop_all()
        except (MachineError, OSError, RuntimeError) as error:  # The last two: the library is missing.
            reason = f"CUPTI does not work here ({str(error).splitlines()[0][:200]})"
        else:
            return stopwatch, ()
    return EventStopwatch(stream), (f"The timer is CUDA events, which hide small gains, because {reason}.",)
