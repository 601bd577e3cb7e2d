"""The simulator behind the device interface: it sets up fresh memory for a trial, runs it and checks it."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.compare import check_outputs
from harness.backends.interface import Program, Run, Trial, Workload
from harness.backends.sim import chip, model
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Stop, Unsupported
from harness.backends.sim.launch import Execution
from harness.backends.sim.memory import MEMORY_BYTES, GlobalMemory, Region, padded
from harness.backends.sim.runtime import PRINTED_BYTES
from harness.common.processes import Heartbeat
from harness.model.artifact import Artifact
from harness.model.buffers import Buffer
from harness.model.plan import Launch, TensorMap

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_CACHED_RUNS = 256
_WORKSPACE_POISON = 0x7FC0_7E00_7E00_7E00
"""A workspace has no type, so this is huge or NaN as a float of any width."""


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
        self._random = np.random.default_rng()
        self._code = lru_cache(maxsize=8)(DecodedModule)
        self._timed_runs: dict[Hashable, Run] = {}
        self._variables: dict[int, Region] = {}
        self._variables_of = ""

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

    def conditions(self) -> dict[str, int | str]:
        """Return nothing, as a simulated time depends on no clock speed or temperature."""
        return {}

    def _cached(self, workload: Workload, trial: Trial) -> Run:
        """Run a timed trial, or reuse an earlier run of it: the model gives the same time again."""
        program = trial.compiled
        key = (program.artifact.key, repr(program.plan), trial.values.key, workload.buffers, workload.cache)
        if key in self._timed_runs:
            self._variables_of = ""
            return replace(self._timed_runs[key], busy_s=0.0)
        run = self._timed_runs[key] = self._run(workload, trial)
        if len(self._timed_runs) > _CACHED_RUNS:
            del self._timed_runs[next(iter(self._timed_runs))]
        return run

    def _run(self, workload: Workload, trial: Trial) -> Run:
        started, artifact = time.perf_counter(), trial.compiled.artifact
        if not trial.keep_globals or self._variables_of != artifact.key:
            self._variables, self._variables_of = {}, artifact.key
        execution, failure = None, None
        poison: dict[str, Array] = {}
        try:
            with np.errstate(all="ignore"):
                _refuse_hopper(trial.compiled)
                code = self._code(artifact.ptx)
                execution = Execution(
                    code,
                    GlobalMemory(code.module, self._variables),
                    self.heartbeat,
                    trial.timed,
                    self._is_lenient,
                )
                poison = self._fill(execution, workload, trial)
                for step in trial.compiled.plan.steps:
                    if isinstance(step, Launch):
                        execution.launch(artifact.kernels[step.kernel], step)
                    else:
                        execution.zero(step.name)
        except Stop as stop:
            failure = stop.failure
        except Exception as error:  # A gap in the simulator must never count against the kernel.
            failure = Unsupported(f"this kernel ({type(error).__name__}: {str(error)[:200]})").failure
        printed = ""
        if execution:
            execution.close()
            printed = execution.printed[:PRINTED_BYTES].decode(errors="ignore")
        run = Run(time.perf_counter() - started, failure, printed=printed)
        if failure or not execution:
            return run
        outputs = {
            b.name: _elements(b, execution.named[b.name].data) for b in workload.buffers if b.is_written
        }
        failure = check_outputs(workload, trial.values, outputs, poison)
        run = replace(run, failure=failure, outputs=outputs if trial.keep_outputs else {})
        if trial.timed and not failure:
            duration, counters = model.estimate(execution.tallies)
            run = replace(run, duration_ns=duration, counters=counters)
        return run

    def _fill(self, execution: Execution, workload: Workload, trial: Trial) -> dict[str, Array]:
        """Make the buffers and workspaces, and return the poison that each write-only output starts with."""
        workspaces, poison = trial.compiled.plan.workspaces, {}
        total = sum(buffer.span_bytes + buffer.padding for buffer in workload.buffers) + sum(
            workspaces.values()
        )
        if total > MEMORY_BYTES:
            raise Unsupported(
                f"a case with {total / 2**20:.0f} MiB of buffers (its limit is {MEMORY_BYTES >> 20} MiB)"
            )
        for buffer in workload.buffers:
            data = self._poison(buffer.span_bytes + buffer.padding, buffer.element.poison_word)
            region = execution.memory.add(f"`{buffer.name}`", buffer.span_bytes, data, buffer.alignment)
            region.buffer, region.padding, region.is_writable = buffer, buffer.padding, buffer.is_written
            execution.named[buffer.name] = region
            if not buffer.is_read:
                poison[buffer.name] = _elements(buffer, data).copy()
                continue
            data[: buffer.nbytes] = trial.values.inputs[buffer.name].reshape(-1).view(np.uint8)
            if workload.cache == "warm":
                region.cached = np.ones(data.size // 32 + 1, bool)
        for name, size in workspaces.items():
            data = self._poison(size, _WORKSPACE_POISON)
            execution.named[name] = execution.memory.add(f"the workspace `{name}`", size, data)
        for region in self._variables.values():
            region.cached = None
        return poison

    def _poison(self, size: int, bits: int) -> Array:
        """Return random bytes in which each 64-bit word has `bits` set."""
        words: Array = self._random.bit_generator.random_raw(padded(size) // 8)
        words |= np.uint64(bits)
        return words.view(np.uint8)


def _refuse_hopper(program: Program) -> None:
    """Raise `Unsupported` for a plan with a Tile kernel, a cluster or a tensor map."""
    for launch in program.plan.launches:
        if program.artifact.kernels[launch.kernel].tile_threads:
            raise Unsupported("a CUDA Tile kernel", launch.line)
        if launch.cluster:
            raise Unsupported("a cluster launch", launch.line)
        if any(isinstance(argument, TensorMap) for argument in launch.args):
            raise Unsupported("a launch with a tensor map", launch.line)


def _elements(buffer: Buffer, data: Array) -> Array:
    return data[: buffer.nbytes].view(buffer.element.numpy).reshape(buffer.shape)
