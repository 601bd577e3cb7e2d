"""The job that times a sweep's variants side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from harness.jobs.context import EvalContext
from harness.measure.runner import Failed, Runner, Side
from harness.measure.timing import sample
from harness.model.artifact import Artifact
from harness.model.frozen import Frozen
from harness.model.locked_task import Schedule
from harness.model.outcome import Outcome
from harness.task.value_sets import PRACTICE
from harness.workers.context import WorkerContext


class RaceTimes(Frozen):
    """A race's result: each variant's latency by its number, or the number of the variant that failed."""

    outcome: Outcome
    latency_ms: dict[int, float] = {}  # noqa: RUF012 (pydantic copies defaults)
    failed: int | None = None


@dataclass(frozen=True)
class Race:
    """The job that times variants side by side. With no schedule of its own, it follows the task's."""

    context: EvalContext
    artifacts: dict[int, Artifact]
    schedule: Schedule | None
    allowance_s: float

    def run(self, worker: WorkerContext) -> RaceTimes:
        """Time the variants on every performance case, and give each one's geometric mean."""
        context = self.context
        runner = Runner(worker.device, context.task, self.allowance_s)
        sides: Mapping[Side, Artifact] = dict(self.artifacts.items())
        pool = context.values_folder / PRACTICE
        for side, artifact in sides.items():
            runner.prepare(
                artifact,
                [(c, runner.read_pool(pool, c)[0].inputs) for c in runner.task.performance_cases],
                side,
            )
        try:
            cases = [
                sample(
                    runner,
                    case,
                    sides,
                    runner.read_pool(pool, case),
                    self.schedule or context.schedules[case.index],
                )
                for case in context.task.performance_cases
            ]
        except Failed as failed:
            culprit = failed.side if isinstance(failed.side, int) else next(iter(self.artifacts))
            return RaceTimes(
                outcome=Outcome.rejecting(failed.failure, str(failed), runner.busy_s), failed=culprit
            )
        latency_ms = {n: geometric_mean(case[n].latency_ns for case in cases) / 1e6 for n in self.artifacts}
        return RaceTimes(outcome=Outcome(status="ok", busy_s=runner.busy_s), latency_ms=latency_ms)
