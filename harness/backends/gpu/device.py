"""Runs trials on a GPU, each from a clean slate and checked afterwards."""

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import get_args

from harness.backends.gpu import nsight
from harness.backends.gpu.cupti import cupti_library
from harness.backends.gpu.driver import CudaError, Gpu, call, cu
from harness.backends.gpu.faults import describe_fault
from harness.backends.gpu.gpu_lock import GpuLock
from harness.backends.gpu.guarded_buffers import GuardedBuffers, Slot
from harness.backends.gpu.helper_kernels import LONGEST_HOLD_S, HelperKernels
from harness.backends.gpu.layouts import fixed_layout
from harness.backends.gpu.memory import page_bytes
from harness.backends.gpu.monitor import Monitor
from harness.backends.gpu.printf_capture import PrintCapture
from harness.backends.gpu.recorded_memory import AddressWindow
from harness.backends.gpu.recorded_modules import stays_loaded
from harness.backends.gpu.replayer import Replayer
from harness.backends.gpu.sanitizer import Sanitizers
from harness.backends.gpu.shared_memory import GpuMemory
from harness.backends.gpu.stream import LoadedArtifact, Stream, resources_of
from harness.backends.gpu.timers import KEPT_MODULE_NS, Timing, best_stopwatch
from harness.backends.gpu.value_cache import ValueCache
from harness.backends.gpu.vendor import VendorRun
from harness.backends.interface import (
    TIMED,
    Loan,
    Placement,
    Program,
    Run,
    SanitizerReport,
    Trial,
    Unloadable,
    Workload,
)
from harness.backends.sharing import SharedMemory, keeper_of
from harness.common.processes import Heartbeat
from harness.model.artifact import Artifact, Kernel
from harness.model.buffers import Buffer
from harness.model.counters import Counted
from harness.model.errors import MachineError
from harness.model.failure import Failure
from harness.model.plan import Launch, Zero
from harness.model.recording import KernelLaunch, Span

Step = Callable[[], object]

_GPU_LIBRARIES = ("torch", "cupy")
_VALUE_CACHE_SHARE = 0.3
"""The value cache's share of GPU memory. It leaves room for a case's buffers and an audit's own worker."""
_SEALED_BYTES = 256 << 20
"""How many bytes of earlier placements stay allocated, so that new ones get other physical pages.

A larger placement spans enough pages to average their effect.
"""


class GpuDevice:
    """The `Device` for one NVIDIA GPU. It holds the GPU's machine-wide lock whenever it runs anything."""

    def __init__(self, ordinal: int = 0, heartbeat: Heartbeat = lambda seconds: None) -> None:
        self.lost = False
        self.heartbeat = heartbeat
        self._gpu = Gpu(ordinal)
        self._lock = GpuLock(self._gpu.uuid, heartbeat)
        self._sanitizers = Sanitizers(ordinal, heartbeat, self._lock.held_for_long)
        self._monitor = Monitor(self._gpu.uuid)
        with self._lock.held():  # Making a context uses the GPU, and would disturb a measurement.
            self._gpu.enter()
            self._window = AddressWindow(self._gpu)
            self._stream = Stream()
            self._helpers = HelperKernels(self._gpu, self._stream)
            self._stopwatch, notes = best_stopwatch(self._stream, self._helpers.scrub_shared)
        self.info = self._gpu.describe(
            self._stopwatch.name, self._stopwatch.tick_ns, self._monitor.driver, notes
        )
        self._value_cache = ValueCache(self._gpu, int(_VALUE_CACHE_SHARE * self.info.memory_bytes))
        self._shared = GpuMemory(self._gpu, self.info.memory_bytes, self._vacate)
        self.shared_memory: SharedMemory = self._shared
        self._placements: list[GuardedBuffers] = []
        self._module: LoadedArtifact | None = None
        self._replayer: Replayer | None = None
        self._is_fixed = False
        """Whether the present run has a recording in it, so that the buffers must lie where it expects them."""

    def run(self, workload: Workload, trials: Sequence[Trial], until: Callable[[Run], bool]) -> list[Run]:
        runs: list[Run] = []
        with self._lock.held(keep=lambda: self.lost), PrintCapture() as capture:
            try:
                if not sys.modules.keys().isdisjoint(_GPU_LIBRARIES):
                    call(cu.cuCtxSynchronize())
                    self._stopwatch.forget_foreign()
                self._is_fixed = any(_is_recorded(trial) for trial in trials)
                if self._is_fixed:
                    self._start_replaying()
                for trial in trials:
                    self.heartbeat(workload.timeout_s + 120)
                    runs.append(self._attempt(workload, trial, capture))
                    if until(runs[-1]) or runs[-1].failure:
                        break
                if self.lost:
                    return runs
                self._clear()
                durations = iter(self._stopwatch.collect())
            except BaseException:
                self.lost = True
                raise
        return [
            with_times(run, trial, next(durations)) if trial.timed and not run.failure else run
            for trial, run in zip(trials, runs, strict=False)
        ]

    def blocks_per_sm(self, artifact: Artifact, launch: Launch) -> int:
        with self._lock.held():
            loaded = LoadedArtifact(artifact)
            threads = artifact.kernels[launch.kernel].tile_threads or math.prod(launch.block)
            blocks = call(
                cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    loaded.function(launch), threads, launch.shared_bytes
                )
            )
            loaded.unload()
        return int(blocks)

    def recorded_kernel(self, program: Program, launch: KernelLaunch) -> tuple[Kernel, int]:
        with self._lock.held(), _blaming_the_recording():
            modules = self._start_replaying().load(program.artifact.key, program.timed)
            try:
                function = modules.function(launch.module, launch.symbol, launch.shared_bytes)
                threads, shared_bytes = math.prod(launch.block), launch.shared_bytes
                blocks = call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared_bytes))
                built = (each for each in program.artifact.kernels.values() if each.symbol == launch.symbol)
                return next(built, None) or resources_of(function, launch.symbol), int(blocks)
            finally:
                modules.release()

    def layouts(self, buffers: Sequence[Buffer]) -> dict[Placement, dict[str, Span]]:
        return {each: fixed_layout(buffers, each, page_bytes(self._gpu)) for each in get_args(Placement)}

    def loan(self) -> Loan:
        library, package = cupti_library(), Path(__file__).with_name("recorder")
        headers = [
            folder / "include" for folder in library.parents[1:3] if (folder / "include/cupti.h").exists()
        ]
        environment = {"CUDA_VISIBLE_DEVICES": self._gpu.uuid, "CUDA_CACHE_DISABLE": "1"}
        bench = f"{__package__}.recorder.bench:GpuBench"
        return Loan(bench, package / "recorder.cpp", tuple(headers[:1]), (library,), environment)

    def lent(self, *, for_long: bool = False) -> contextlib.AbstractContextManager[None]:
        return self._lock.held_for_long() if for_long else self._lock.held()

    def conditions(self) -> dict[str, int | str]:
        return self._monitor.conditions()

    def expect_sanitizing(self) -> None:
        self._sanitizers.start_ahead()

    def sanitize(self, work: Sequence[tuple[Workload, Trial]]) -> list[SanitizerReport]:
        return self._sanitizers.run(work)

    def count(
        self, workload: Workload, trial: Trial, report: Path | None, launches: Sequence[int] = ()
    ) -> Counted:
        with self._lock.held_for_long():
            self.heartbeat(nsight.TIME_LIMIT_S + 120)
            return nsight.count(self._gpu.ordinal, workload, trial, report, launches)

    def _attempt(self, workload: Workload, trial: Trial, capture: PrintCapture) -> Run:
        if self._replayer and not (trial.keep_globals and _is_recorded(trial)):
            self._replayer.release()
        if trial.move_to or not self._placements:
            self._move(workload, trial.move_to or "random")
        placed, program = self._placements[-1], trial.program
        workspaces = program.plan.workspaces if isinstance(program, Program) else {}
        if keeper := keeper_of(trial.values.inputs, trial.values.expected):
            self._value_cache.close()
            self._shared.clear_for_trial(keeper, workload, trial, lambda: placed.nbytes)
        try:
            slots = placed.allocate(workspaces)
            cached = self._value_cache.open(trial.values)
        except CudaError as error:
            return Run(0.0, _out_of_memory(error, sum(workspaces.values())))
        placed.lay_out(trial.values, cached)
        self._value_cache.close()

        started, foreign = time.perf_counter(), None
        replayer = self._replayer if _is_recorded(trial) else None
        try:
            if replayer:
                self._unload()
                recording = trial.compiled.recordings[placed.placement]
                steps = replayer.bind(trial.compiled.artifact.key, recording, slots, trial.keep_globals)
                started = time.perf_counter()
            elif isinstance(program, Program):
                steps = self._bind(program, slots, trial.keep_globals)
                if trial.noise and self._module:
                    self._module.flip(trial.noise)
            else:
                stream = int(self._stream.handle)
                foreign = VendorRun(program.vendor, program.scalars, slots, self._gpu.ordinal, stream)
                steps = [foreign.queue]
                self._stopwatch.expect_foreign()
            queueing_s = self._queue(workload, steps, slots, trial.timed, replayer)
            finished = self._stream.finishes_within(workload.timeout_s)
        except Unloadable as error:
            self.lost = True  # Some of its modules may be left loaded.
            return Run(time.perf_counter() - started, error.failure)
        except CudaError as error:
            self.lost = True  # Most faults end the context, and after the rest a new worker does no harm.
            printed = capture.take()
            cause = replayer.steps.stale_read(is_finished=False) if replayer else None
            cause = cause or describe_fault(error, placed.placement, printed)
            return Run(time.perf_counter() - started, cause, None, printed)
        busy_s = time.perf_counter() - started
        if not finished:
            self.lost = True
            message = (
                f"The kernel was still running after {workload.timeout_s:g} s and was stopped. "
                "Look for an endless loop, or a barrier that some threads never reach."
            )
            return Run(busy_s, Failure(status="timeout", message=message))

        if replayer:
            if stale := replayer.steps.stale_read(is_finished=True):
                return Run(busy_s, stale, printed=capture.take())
            replayer.deliver(slots)
        if foreign:
            call(cu.cuCtxSynchronize())
            self._stopwatch.settle_foreign(trial.timed)
            foreign.deliver()
            self._stopwatch.settle_foreign(False)
        failure = placed.inspect(trial.values, self._value_cache.open(trial.values))
        outputs = placed.outputs() if trial.keep_outputs and not failure else {}
        state: tuple[bytes, ...] = ()
        if trial.keep_state and (
            read := replayer.state if replayer else self._module and self._module.read_variables
        ):
            state = read()
        is_late = queueing_s > LONGEST_HOLD_S
        return Run(busy_s, failure, printed=capture.take(), outputs=outputs, state=state, is_late=is_late)

    def _start_replaying(self) -> Replayer:
        if self._replayer is None:
            self._replayer = Replayer(self._window, self._stream, self._helpers, self._value_cache)
            self._stopwatch.expect_foreign()
        return self._replayer

    def _bind(self, program: Program, slots: dict[str, Slot], keep_globals: bool) -> list[Step]:
        artifact, plan = program.artifact, program.plan
        if self._module is None or not keep_globals:
            self._unload()
            self._module = LoadedArtifact(artifact)
        addresses = {name: slot.address for name, slot in slots.items()}
        return [
            self._helpers.bind_zero(addresses[step.name], slots[step.name].buffer.span_bytes)
            if isinstance(step, Zero)
            else self._stream.bind_launch(self._module, step, addresses)
            for step in plan.steps
        ]

    def _queue(
        self,
        workload: Workload,
        steps: list[Step],
        slots: dict[str, Slot],
        timed: bool,
        replayer: Replayer | None,
    ) -> float:
        """Queue the steps behind the clean slate, and return how long the host took over them."""
        # Pages that were just remapped translate slowly, which would cost the first side of a pair 0.4 µs.
        mapped = [Span(slot.region.address, slot.region.size) for slot in slots.values()]
        for span in [*(replayer.memory if replayer else ()), *mapped]:
            self._helpers.bind_read(*span)()
        self._helpers.scrub_shared()
        self._helpers.flush_l2()
        if workload.cache == "warm":
            for span in replayer.prepared if replayer else ():
                self._helpers.bind_read(*span)()
            for buffer in workload.buffers:
                if buffer.is_read:
                    self._helpers.bind_read(slots[buffer.name].address, buffer.span_bytes)()
        started = time.perf_counter()
        with contextlib.ExitStack() as timing:
            if timed:
                timing.enter_context(self._helpers.holding_stream())
                timing.enter_context(self._stopwatch.span(self._helpers.mark if replayer else None))
            for step in steps:
                step()
        return time.perf_counter() - started

    def _move(self, workload: Workload, placement: Placement) -> None:
        if self._placements:
            self._placements[-1].seal()
        while sum(placed.nbytes for placed in self._placements) > _SEALED_BYTES:
            self._placements.pop(0).free()
        self._placements.append(GuardedBuffers(self._gpu, self._helpers, workload, placement, self._is_fixed))

    def _unload(self) -> None:
        if self._module:
            self._module.unload()
            self._module = None

    def _vacate(self) -> None:
        """Free what the next trial can set up again."""
        for placed in self._placements:
            placed.free()
        self._value_cache.make_room(self.info.memory_bytes)

    def _clear(self) -> None:
        self._unload()
        if self._replayer:
            self._replayer.release()
        self._value_cache.close()
        while self._placements:
            self._placements.pop().free()


@contextlib.contextmanager
def _blaming_the_recording() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        raise Unloadable(describe_fault(error, TIMED, "")) from None


def _is_recorded(trial: Trial) -> bool:
    return isinstance(trial.program, Program) and bool(trial.program.recordings)


def with_times(run: Run, trial: Trial, timing: Timing) -> Run:
    """Add a trial's times to its run, with how much of them may be our own doing."""
    steps = trial.program.plan.steps if isinstance(trial.program, Program) else ()
    own = tuple(ns for step, ns in zip(steps, timing.kernel_ns, strict=False) if isinstance(step, Launch))
    return dataclasses.replace(
        run,
        duration_ns=timing.ns,
        launch_ns=own,
        active_ns=timing.active_ns,
        doubt_ns=timing.doubt_ns + KEPT_MODULE_NS * _kept_modules(trial),
        excused_ns=timing.excused_ns,
    )


def _kept_modules(trial: Trial) -> int:
    """Count the modules that a timed trial launches from and does not load anew. A vendor's call counts as one."""
    if not isinstance(trial.program, Program):
        return 1
    if not trial.program.recordings:
        return 0
    recording = trial.program.timed
    used = {launch.module for launch in recording.calls[trial.keep_globals].launches}
    return sum(stays_loaded(recording.modules[number]) for number in used)


def _out_of_memory(error: CudaError, wanted: int) -> Failure:
    """Return a failure that blames the kernel's workspaces if they could be the cause, and else raise."""
    if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
        raise error
    if wanted < 1 << 28:
        raise MachineError("The GPU ran out of memory. Stop other programs on it, or use smaller cases.")
    message = f"The workspaces ({wanted:,} bytes) do not fit beside the buffers. Make them smaller."
    return Failure(status="runtime_error", message=message, may_be_the_machine=True)
