"""Checks and times an approved kernel again, alone or with a changed one paired against it."""

from dataclasses import dataclass

from harness.check.audit_checks import AuditCase, audit_cases, draw_passable, needs_one_set, run_audit_checks
from harness.check.reference import Reference
from harness.measure import stats
from harness.measure.runner import Contender, Failed, Runner, Side
from harness.measure.timing import Unstable, choose_schedule, sample_steadily
from harness.model.artifact import Artifact
from harness.model.buffers import ValueSet
from harness.model.errors import MachineError
from harness.model.failure import Failure
from harness.model.outcome import Check
from harness.model.regression import RegressionResult, RegressionTerms, RegressionTiming
from harness.task import Case, Task
from harness.task.value_sets import AUDIT
from harness.workers.context import WorkerContext


@dataclass(frozen=True)
class CheckRegression:
    """The CI gate's job: the audit's checks on new values, and then timing."""

    task: Task
    approved: Artifact
    changed: Artifact | None
    reference: Artifact | None
    terms: RegressionTerms

    def run(self, worker: WorkerContext) -> RegressionResult:
        runner = Runner(worker.device, self.task)
        reference = Reference(runner, worker.heartbeat, self.reference)
        reference.prepare(self.approved, [each.case for each in audit_cases(self.task)])
        scored: dict[int, list[ValueSet]] = {}

        def draw(audit_case: AuditCase) -> list[ValueSet]:
            sets = self._draw(runner, reference, audit_case)
            if audit_case.is_scored:
                scored[audit_case.case.index] = sets
            return sets

        results = run_audit_checks(
            runner,
            self.changed or self.approved,
            self.approved,
            audit_cases(self.task),
            values_for=draw,
            name_for=_check_name,
            sanitize=self.terms.sanitize,
        )
        if not results.passed:
            return self._blame(results.checks, results.failed_run)
        try:
            return RegressionResult(
                checks=tuple(results.checks), measurements=self._measure_twice(runner, scored)
            )
        except Failed as failed:
            check = Check(name="the timed launches", result="failed", detail=str(failed))
            return self._blame([*results.checks, check], failed)
        except Unstable:
            raise MachineError(Unstable.MESSAGE) from None

    def _blame(self, checks: list[Check], failed: Failed | None) -> RegressionResult:
        """Say which kernel failed. With no failed launch, a sanitizer faulted the one under test."""
        if failed and (failed.side == "reference" or failed.failure.status == "unsupported"):
            raise MachineError(f"The pack cannot be run here. {failed}")
        is_changed = self.changed and (failed is None or failed.side == "candidate")
        return RegressionResult(checks=tuple(checks), culprit="changed" if is_changed else "approved")

    def _draw(self, runner: Runner, reference: Reference, audit_case: AuditCase) -> list[ValueSet]:
        """Return the case's value sets, or none for an optional case that the approved kernel fails."""
        count = runner.sets_in(AUDIT) if audit_case.is_scored else 2
        if audit_case.stage != "new_values" and needs_one_set(runner, audit_case.case):
            count = 1
        sets = []
        for _ in range(count if runner.traits.may_keep_state(self.changed or self.approved) else 1):
            if values := draw_passable(reference, self.approved, audit_case):
                sets.append(values)
            elif audit_case.is_optional:
                return []
            else:
                message = "The approved kernel is outside the tolerance here."
                raise Failed(audit_case.case, Failure(status="wrong_result", message=message), "baseline")
        return sets

    def _measure_twice(
        self, runner: Runner, scored: dict[int, list[ValueSet]]
    ) -> tuple[dict[int, RegressionTiming], ...]:
        def measure() -> dict[int, RegressionTiming]:
            return {index: self._time(runner, self.task.cases[index], sets) for index, sets in scored.items()}

        first = measure()
        is_slower = any(
            timing.slowdown and timing.slowdown.value > self.terms.limit for timing in first.values()
        )
        return (first, measure()) if is_slower else (first,)

    def _time(self, runner: Runner, case: Case, sets: list[ValueSet]) -> RegressionTiming:
        sides: dict[Side, Contender] = {"baseline": self.approved}
        sides |= {"candidate": self.changed} if self.changed else {}
        schedule = choose_schedule(runner, case, "baseline", self.approved, sets[0])
        schedule = schedule.model_copy(update={"scatter_limit": self.terms.scatter_limits[case.index]})
        samples = sample_steadily(runner, case, sides, sets, schedule)
        approved, subject = samples["baseline"], samples.get("candidate", samples["baseline"])
        rounds = (
            approved.rounds
            if self.changed
            else [1e6 * self.terms.recorded_ms.get(case.index, 0)] * len(subject.rounds)
        )
        return RegressionTiming(
            approved_ms=approved.latency_ns / 1e6,
            latency_ms=subject.latency_ns / 1e6,
            slowdown=stats.paired_ratio([(subject.rounds, rounds)]) if rounds[0] else None,
        )


def _check_name(audit_case: AuditCase) -> str:
    return audit_case.pool.replace("-", " ") if audit_case.is_optional else f"case {audit_case.case.index}"
