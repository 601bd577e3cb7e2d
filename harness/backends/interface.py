"""The interface that the GPU and the simulator share. Gates, timing and the audit see nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from harness.common.processes import Heartbeat
from harness.model.artifact import Artifact, Kernel
from harness.model.buffers import Buffer, Scalars, ValueSet
from harness.model.counters import Counted, Counters
from harness.model.device import Cache, DeviceInfo
from harness.model.errors import UnsupportedError
from harness.model.failure import Failure, Finding
from harness.model.frozen import Frozen
from harness.model.plan import Launch, Plan
from harness.model.recording import KernelLaunch, Recording, Span
from harness.task.vendor import Vendor

if TYPE_CHECKING:
    from harness.backends.sharing import SharedMemory
    from harness.model.dtypes import Array


Placement = Literal["open", "start", "end", "random"]
"""Where a GPU puts each buffer within its mapping. `open` leaves slack on both sides and inputs writable,
so that a stray write can be named afterwards; the others make inputs read-only, and `start` and `end`
put that edge against unmapped memory. The simulator checks every access, so it has no use for this."""
TIMED: Placement = "random"
"""The placement of every timed launch. Beside a recording its addresses are those of `end`, on new pages."""


@dataclass(frozen=True)
class Program:
    """A compiled candidate with its launches planned for one case."""

    artifact: Artifact
    plan: Plan
    """For host code, only a summary of the launches that are timed, with no arguments."""
    recordings: Mapping[Placement, Recording] = field(default_factory=dict)
    """For host code, what to replay in each placement. The simulator's placements all share one."""

    @property
    def timed(self) -> Recording:
        return self.recordings[TIMED]


@dataclass(frozen=True)
class Loan:
    """What the jail needs to run host code on a device."""

    bench: str
    """The `Bench` that serves the jailed process, as `module:class`."""
    native_source: Path
    """The C++ file of the library that the bench loads."""
    include_dirs: tuple[Path, ...] = ()
    libraries: tuple[Path, ...] = ()
    """What that file needs beyond the CUDA runtime's headers."""
    gpu_environment: Mapping[str, str] | None = None
    """The variables that select the GPU. None keeps every GPU out of the jail."""


@dataclass(frozen=True)
class VendorCall:
    """A task's vendor call with one case's scalars."""

    vendor: Vendor
    scalars: Scalars


@dataclass(frozen=True)
class Workload:
    """What every trial of one case has in common."""

    buffers: tuple[Buffer, ...]
    cache: Cache = "cold"
    timeout_s: float = 10.0
    canonicalize: Callable[[dict[str, Array]], Mapping[str, Array]] | None = None
    """Applied to a run's outputs before they are compared. Expected outputs have had it already."""
    most_work_s: float = math.inf
    """The simulator stops a run whose `work_s` passes this, as it does at its own limit."""


@dataclass(frozen=True)
class Trial:
    """One run of a program from a clean slate, and the check after it."""

    program: Program | VendorCall
    values: ValueSet
    move_to: Placement | None = None
    """The placement to move the buffers to first. None keeps the addresses of the trial before."""
    timed: bool = False
    keep_globals: bool = False
    """Leave the module's variables, and host code's own memory, as the trial before left them.

    A recording then replays its second call. It has no third.
    """
    keep_outputs: bool = False
    keep_state: bool = False
    """Give the run a recording's `state`, or else the module's variables, as the call leaves them."""
    noise: tuple[bytes, ...] = ()
    """For each of the module's variables, in the order of `state`, the bits to flip before a run that keeps them."""
    watched_s: float | None = None
    """Under compute-sanitizer, queue no more of its steps after this long."""

    @property
    def compiled(self) -> Program:
        """The program, for callers that can run only kernels that we compiled. A vendor call raises."""
        if isinstance(self.program, VendorCall):
            raise UnsupportedError("A vendor call needs a GPU.")
        return self.program


@dataclass(frozen=True)
class Run:
    """The result of one trial."""

    busy_s: float
    """Wall time for which the program held the device. It is for budgets and ranks nothing."""
    failure: Failure | None = None
    duration_ns: float | None = None
    """The time from the first kernel's start to the last one's end, for a timed trial that passed."""
    printed: str = ""
    """The start of what the kernel wrote with `printf`."""
    counters: Counters | None = None
    outputs: Mapping[str, Array] = field(default_factory=dict)
    launch_ns: tuple[float, ...] = ()
    """Each launch's own time, in the plan's order, for a timed trial whose timer can tell."""
    state: tuple[bytes, ...] = ()
    active_ns: float | None = None
    """`duration_ns` less the pauses between steps, where the timer can tell."""
    work_s: float = field(default=0.0, compare=False)
    """The simulator's count of its own work, which is about seconds and no part of the result. 0 on a GPU."""
    doubt_ns: float = 0.0
    """How much of `duration_ns` may be our own doing: by queueing a long call, or keeping a module loaded."""
    excused_ns: float = 0.0
    """How much that was cut from a long call's gaps may be the call's own, and not the host's."""
    is_late: bool = False
    """Whether queueing took so long that the GPU may have begun, and then waited for the host."""


class Unloadable(Exception):
    """A recording cannot be set up on this device."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class SanitizerReport(Frozen):
    """What one of compute-sanitizer's tools found."""

    tool: str
    version: str = ""
    """compute-sanitizer's own, such as `2026.4.0`."""
    completed: bool
    """Whether every run came to its end under the tool, with no error."""
    findings: tuple[Finding, ...] = ()
    log: str = ""
    busy_s: float = 0.0
    stopped_after: int | None = None
    """If any run passed its `watched_s`, the fewest launches that such a run made."""


class Device(Protocol):
    """Something that runs and checks trials: a GPU or the simulator."""

    info: DeviceInfo
    lost: bool
    """Set after a fault that only a new process recovers from."""
    heartbeat: Heartbeat
    shared_memory: SharedMemory

    def run(self, workload: Workload, trials: Sequence[Trial], until: Callable[[Run], bool]) -> list[Run]:
        """Run the trials in order, and stop after one that fails or for which `until` is true."""

    def blocks_per_sm(self, artifact: Artifact, launch: Launch) -> int:
        """Return how many blocks of this launch one multiprocessor holds at once."""

    def recorded_kernel(self, program: Program, launch: KernelLaunch) -> tuple[Kernel, int]:
        """Return the resources of a recorded launch's kernel, and its `blocks_per_sm`, or raise `Unloadable`."""

    def layouts(self, buffers: Sequence[Buffer]) -> dict[Placement, dict[str, Span]]:
        """Return where these buffers lie in each placement, in any run that has a recorded program."""

    def loan(self) -> Loan: ...

    def lent(self, *, for_long: bool = False) -> AbstractContextManager[None]:
        """Keep the device idle and ours, for another process to use during the block. `for_long` means seconds."""

    def conditions(self) -> dict[str, int | str]:
        """Return the clocks, throttling and other processes, for the record."""


@runtime_checkable
class Sanitizing(Protocol):
    """A device that compute-sanitizer can watch."""

    def sanitize(self, work: Sequence[tuple[Workload, Trial]]) -> list[SanitizerReport]:
        """Return one report for each of `SANITIZER_TOOLS`, or none if compute-sanitizer is not installed."""


@runtime_checkable
class SanitizingAhead(Protocol):
    """A `Sanitizing` device whose tools are slow to start."""

    def expect_sanitizing(self) -> None:
        """Start the processes of the next `sanitize`, which then wait for its work."""


@runtime_checkable
class Counting(Protocol):
    """A device that Nsight Compute can watch."""

    def count(
        self, workload: Workload, trial: Trial, report: Path | None, launches: Sequence[int] = ()
    ) -> Counted:
        """Return the trial's hardware counters, and leave the profiler's own file at `report`.

        `launches` are the positions in the plan of those to count, in order. By default they are the first few.
        """
