"""The simulator behind the device interface: it sets up fresh memory for a trial, runs it and checks it."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from harness.backends.compare import check_outputs
from harness.backends.interface import Loan, Placement, Program, Run, Trial, Workload
from harness.backends.sharing import SharedMemory
from harness.backends.sim import chip, model
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Stop, Unsupported, stopping_on_gaps
from harness.backends.sim.launch import Execution
from harness.backends.sim.memory import MEMORY_BYTES, GlobalMemory, buffer_address, elements_of
from harness.backends.sim.replay import RecordedCall, kernels_by_symbol
from harness.backends.sim.runtime import PRINTED_BYTES
from harness.backends.sim.shared_memory import HostMemory
from harness.backends.sim.steps import shape_of, unknown_kernel
from harness.common.processes import Heartbeat
from harness.model.artifact import Artifact, Kernel
from harness.model.buffers import Buffer
from harness.model.plan import Launch, TensorMap
from harness.model.recording import KernelLaunch, Span

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_CACHED_RUNS = 256
_STAND_IN = Loan(
    "harness.backends.sim.stand_in.bench:SimBench", Path(__file__).parent / "stand_in/cuda_runtime.cpp"
)


class SimDevice:
    """A `Device` that interprets a kernel's PTX on the CPU, and takes its times from a model."""

    def __init__(self, heartbeat: Heartbeat = lambda seconds: None, *, lenient: bool = False) -> None:
        """Make a simulator. `lenient` is for a second opinion on a kernel that a GPU has already run.

        Reading unwritten shared memory then gives junk instead of a fault, as fast kernels read and discard
        it. A launch over this chip's limits is then unsupported, and not the kernel's error.
        """
        self._is_lenient = lenient
        self.info = chip.INFO
        self.lost = False
        self.heartbeat = heartbeat
        self.shared_memory: SharedMemory = HostMemory()
        self._code = lru_cache(maxsize=8)(DecodedModule)
        self._timed_runs: dict[Hashable, Run] = {}
        self._memory, self._memory_of = GlobalMemory(), ""
        """What the last trial left, and the key of its program."""

    def run(self, workload: Workload, trials: Sequence[Trial], until: Callable[[Run], bool]) -> list[Run]:
        """Run the trials in order, stopping after the first that fails or satisfies `until`."""
        runs: list[Run] = []
        for trial, following in zip(trials, [*trials[1:], None], strict=False):
            # A cached run leaves no variables behind for the next trial to keep.
            needs_state = trial.keep_globals or bool(following and following.keep_globals)
            is_cacheable = trial.timed and not trial.keep_outputs and not needs_state
            runs.append(self._cached(workload, trial) if is_cacheable else self._run(workload, trial))
            if runs[-1].failure or until(runs[-1]):
                break
        return runs

    def blocks_per_sm(self, artifact: Artifact, launch: Launch) -> int:
        return chip.blocks_per_sm(artifact.kernels[launch.kernel], launch)

    def recorded_kernel(self, program: Program, launch: KernelLaunch) -> tuple[Kernel, int]:
        """Return what the build reported of a kernel. One that it does not know, and no trial runs, uses nothing."""
        kernel = kernels_by_symbol(program.artifact).get(launch.symbol) or unknown_kernel(launch.symbol)
        return kernel, chip.blocks_per_sm(kernel, shape_of(launch))

    def layouts(self, buffers: Sequence[Buffer]) -> dict[Placement, dict[str, Span]]:
        """Return the same spans for every placement, since every access is checked."""
        spans = {b.name: Span(buffer_address(n, b.alignment), b.span_bytes) for n, b in enumerate(buffers)}
        return dict.fromkeys(get_args(Placement), spans)

    def loan(self) -> Loan:
        return _STAND_IN

    def lent(self, *, for_long: bool = False) -> AbstractContextManager[None]:
        """Do nothing: the jail has a simulator of its own."""
        return nullcontext()

    def conditions(self) -> dict[str, int | str]:
        """Return nothing, as a simulated time depends on no clock speed or temperature."""
        return {}

    def _cached(self, workload: Workload, trial: Trial) -> Run:
        """Run a timed trial, or reuse an earlier run of it: the model gives the same time again."""
        program = trial.compiled
        key = (_key_of(program), repr(program.plan), trial.values.key, workload.buffers, workload.cache)
        if key in self._timed_runs:
            self._memory_of = ""
            return replace(self._timed_runs[key], busy_s=0.0)
        run = self._timed_runs[key] = self._run(workload, trial)
        if len(self._timed_runs) > _CACHED_RUNS:
            del self._timed_runs[next(iter(self._timed_runs))]
        return run

    def _run(self, workload: Workload, trial: Trial) -> Run:
        started, program = time.perf_counter(), trial.compiled
        is_second = trial.keep_globals and self._memory_of == _key_of(program)
        if not is_second:
            self._memory, self._memory_of = GlobalMemory(), _key_of(program)
        execution = Execution(self._memory, self.heartbeat, trial.timed, self._is_lenient)
        execution.most_work = min(execution.most_work, workload.most_work_s * 1e9)
        written: dict[str, Array] = {}
        failure, poison, state = None, {}, tuple[bytes, ...]()
        try:
            with stopping_on_gaps():
                written = _fill(execution, workload, trial)
                call = RecordedCall(program, is_second, execution, self._code) if program.recordings else None
                written |= call.prepare(workload.buffers) if call else {}
                poison = {b.name: written[b.name].copy() for b in workload.buffers if not b.is_read}
                if call:
                    call.run()
                    state = call.state() if trial.keep_state else ()
                else:
                    if trial.noise:
                        for data, noise in zip(self._memory.writable_variables(), trial.noise, strict=True):
                            data ^= np.frombuffer(noise, np.uint8)
                    self._run_plan(execution, program)
                    if trial.keep_state:
                        state = tuple(data.tobytes() for data in self._memory.writable_variables())
        except Stop as stop:
            failure = stop.failure
        execution.close()
        printed = execution.printed[:PRINTED_BYTES].decode(errors="ignore")
        run = Run(time.perf_counter() - started, failure, printed=printed, work_s=execution.work / 1e9)
        if failure:
            return run
        failure = check_outputs(workload, trial.values, written, poison)
        outputs = {name: array.copy() for name, array in written.items() if trial.keep_outputs}
        run = replace(run, failure=failure, outputs=outputs, state=state)
        if trial.timed and not failure:
            duration, counters = model.estimate(execution.tallies)
            launch_ns = model.launch_times(execution.tallies)
            run = replace(run, duration_ns=duration, counters=counters, launch_ns=launch_ns)
        return run

    def _run_plan(self, execution: Execution, program: Program) -> None:
        _refuse_hopper(program)
        code = self._code(program.artifact.ptx)
        for step in program.plan.steps:
            if isinstance(step, Launch):
                execution.launch(code, program.artifact.kernels[step.kernel], step)
            else:
                execution.zero(step.name)


def _key_of(program: Program) -> str:
    """Return what tells a program's code and memory from another's."""
    return program.timed.key if program.recordings else program.artifact.key


def _fill(execution: Execution, workload: Workload, trial: Trial) -> dict[str, Array]:
    """Make the buffers and workspaces, and return a view of each output's elements."""
    workspaces, memory = trial.compiled.plan.workspaces, execution.memory
    total = sum(buffer.span_bytes + buffer.padding for buffer in workload.buffers) + sum(workspaces.values())
    if total > MEMORY_BYTES:
        raise Unsupported(
            f"a case with {total / 2**20:.0f} MiB of buffers (its limit is {MEMORY_BYTES >> 20} MiB)"
        )
    memory.buffers = {}
    for buffer in workload.buffers:
        region = execution.named[buffer.name] = memory.add_buffer(buffer)
        if buffer.is_read:
            region.data[: buffer.nbytes] = (
                np.asarray(trial.values.inputs[buffer.name]).reshape(-1).view(np.uint8)
            )
            if workload.cache == "warm":
                region.cached = np.ones(region.data.size // 32 + 1, bool)
    for name, size in workspaces.items():
        execution.named[name] = memory.add(f"the workspace `{name}`", size, memory.poison(size))
    for region in (*memory.variables.values(), *memory.allocations.values()):
        region.cached = None
    return {b.name: elements_of(b, execution.named[b.name].data) for b in workload.buffers if b.is_written}


def _refuse_hopper(program: Program) -> None:
    """Raise `Unsupported` for a plan with a Tile kernel, a cluster or a tensor map."""
    for launch in program.plan.launches:
        if program.artifact.kernels[launch.kernel].tile_threads:
            raise Unsupported("a CUDA Tile kernel", launch.line)
        if launch.cluster:
            raise Unsupported("a cluster launch", launch.line)
        if any(isinstance(argument, TensorMap) for argument in launch.args):
            raise Unsupported("a launch with a tensor map", launch.line)
