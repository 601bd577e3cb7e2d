"""The job behind `replay`: runs one kernel on one stored value set."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.backends.interface import TIMED, Program, Trial, Workload
from harness.common.activity import concerning
from harness.launch.planner import plan_launches
from harness.measure.runner import Runner
from harness.model.artifact import Artifact
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import HarnessError
from harness.model.outcome import Replayed
from harness.record.decoys import resampled
from harness.record.recorder import Recorder, Setback, Subject, Values
from harness.record.summary import plan_of
from harness.task import load_task
from harness.task.replay_request import ReplayRequest, ScalarArgument
from harness.workers.context import WorkerContext


@dataclass(frozen=True)
class Replay:
    """The job that checks and times a kernel as a best-case-N.json asks."""

    request: ReplayRequest
    folder: Path
    artifact: Artifact

    def run(self, worker: WorkerContext) -> Replayed:
        request, device = self.request, worker.device
        scalars = {a.name: a.value for a in request.arguments if isinstance(a, ScalarArgument)}
        task = load_task(self.folder / request.task) if request.task else None
        runner = Runner(device, task) if task else None
        canonicalize = runner.canonicalize if runner else None
        workload = Workload(request.buffers, request.cache, request.launch_timeout_s, canonicalize)
        values, decoys = self._values(runner)
        if self.artifact.host:
            statics = {buffer.name: values.inputs[buffer.name] for buffer in request.buffers if buffer.static}
            subject = Subject(request.buffers, scalars, statics, decoys)
            recorder = Recorder(device, task.include_dirs if task else (), request.launch_timeout_s)
            found = recorder.record(self.artifact, [subject])
            if isinstance(found, Setback):
                return Replayed(failure=found.failure)
            program = Program(self.artifact, plan_of(found[TIMED].calls[0]), found)
        else:
            program = Program(
                self.artifact,
                plan_launches(
                    self.artifact, scalars, request.buffers, device.info, task.signature if task else None
                ),
            )
        warmup, iterations = (
            (0, 1) if device.info.traits.times_are_exact else (request.warmup, request.iterations)
        )
        # In an empty case there may be nothing to time.
        has_work = bool(program.timed.calls[0].steps if program.recordings else program.plan.steps)
        trials = [Trial(program, values, "open")] * warmup + [
            Trial(program, values, "random", timed=has_work)
        ] * iterations
        with concerning(outputs_of="candidate"):
            runs = device.run(workload, trials, lambda run: False)
        if runs[-1].failure:
            return Replayed(failure=runs[-1].failure)
        durations = [run.duration_ns for run in runs if run.duration_ns]
        return Replayed(latency_ms=statistics.median(durations) / 1e6 if durations else 0.0)

    def _values(self, runner: Runner | None) -> tuple[ValueSet, Callable[[], Values]]:
        """Return the request's values, and a function that draws decoys for them."""
        request = self.request
        if request.seeded is None:
            values = request.values(self.folder)
            return values, lambda: {name: resampled(array) for name, array in values.inputs.items()}
        sets, cases = (runner.seeded, runner.task.visible_cases) if runner else (None, ())
        case = next((each for each in cases if each.index == request.seeded.case), None)
        if not (sets and case and _layout(case.buffers) == _layout(request.buffers)):
            raise HarnessError(
                f"The request's buffers are not those of case {request.seeded.case} of its task. "
                "Run `verify --rebuild` to write it again."
            )
        return sets.read(self.folder / request.seeded.seed_file, case), lambda: sets.decoys(case)


def _layout(buffers: tuple[Buffer, ...]) -> list[object]:
    return [(each.name, each.dtype, each.shape, each.direction, each.static) for each in buffers]
