"""Checks and times an approved kernel again, alone or with a changed one paired against it."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from harness import stats
from harness.artifact import Artifact
from harness.audit import draw_passable, exercises
from harness.buffers import ValueSet
from harness.device import Trial
from harness.errors import MachineError
from harness.frozen import Frozen
from harness.gates import run_gates
from harness.oracle import Oracle
from harness.outcome import Check
from harness.runner import Contender, Failed, Runner, Side
from harness.sanitize import run_sanitizers
from harness.select import Station
from harness.task import Case, Task
from harness.timing import Schedule, Unstable, sample_steadily, schedule_for
from harness.value_sets import AUDIT


class Timing(Frozen):
    """One scored case, in one measurement."""

    approved_ms: float
    latency_ms: float
    """The changed kernel's, or else the approved one's again."""
    slowdown: stats.Ratio | None
    """Against the approved kernel beside it, or else against the recorded time, if that is comparable."""


class Rechecked(Frozen):
    checks: tuple[Check, ...]
    culprit: Literal["approved", "changed"] | None = None
    """Which kernel failed a check."""
    measurements: tuple[dict[int, Timing], ...] = ()


def overall(measurement: dict[int, Timing]) -> float | None:
    slowdowns = [timing.slowdown.value for timing in measurement.values() if timing.slowdown]
    return geometric_mean(slowdowns) if slowdowns else None


@dataclass(frozen=True)
class Recheck:
    task: Task
    approved: Artifact
    changed: Artifact | None
    reference: Artifact | None
    recorded_ms: dict[int, float]
    scatter_limits: dict[int, float]
    limit: float
    """A measurement with a slowdown over this is made a second time."""
    sanitize: bool

    def run(self, station: Station) -> Rechecked:
        runner, checks = Runner(station.device, self.task), list[Check]()
        oracle, subject = Oracle(runner, station.pulse, self.reference), self.changed or self.approved
        scored: dict[int, list[ValueSet]] = {}
        gated, name = [], ""
        try:
            for gate, pool, case in exercises(self.task):
                name = pool.replace("-", " ") if gate == "holdout_values" else f"case {case.index}"
                sets = self._draw(runner, oracle, case, strict=gate == "holdout_values")
                if not sets and gate != "holdout_values":
                    detail = "The approved kernel is outside the tolerance here."
                    return Rechecked(
                        checks=(*checks, Check(name=name, result="failed", detail=detail)), culprit="approved"
                    )
                if sets:
                    failure, _ = run_gates(runner, case, runner.program(subject, case), sets)
                    if failure:
                        raise Failed(case, failure)
                    checks.append(Check(name=name, result="passed"))
                    gated.append((case, sets[0]))
                if gate == "new_values" and case.purpose == "performance":
                    scored[case.index] = sets
            checks += run_sanitizers(runner, subject, self.approved, gated) if self.sanitize else []
            if any(check.result == "failed" for check in checks):
                return Rechecked(checks=tuple(checks), culprit="changed" if self.changed else "approved")
            name = "the timed launches"
            return Rechecked(checks=tuple(checks), measurements=self._measure_twice(runner, scored))
        except Failed as failed:
            if failed.side == "reference" or failed.failure.status == "unsupported":
                raise MachineError(f"The pack cannot be run here. {failed}") from None
            is_changed = self.changed and failed.side == "candidate"
            check = Check(name=name, result="failed", detail=str(failed))
            return Rechecked(checks=(*checks, check), culprit="changed" if is_changed else "approved")
        except Unstable:
            raise MachineError(Unstable.MESSAGE) from None

    def _draw(self, runner: Runner, oracle: Oracle, case: Case, *, strict: bool) -> list[ValueSet]:
        """Empty if the approved kernel keeps failing."""
        count = runner.sets_in(AUDIT) if case.purpose == "performance" and not strict else 2
        sets = []
        for _ in range(1 if runner.is_exact and not (self.changed or self.approved).has_globals else count):
            if (values := draw_passable(oracle, self.approved, case, strict=strict)) is None:
                return []
            sets.append(values)
        return sets

    def _measure_twice(
        self, runner: Runner, scored: dict[int, list[ValueSet]]
    ) -> tuple[dict[int, Timing], ...]:
        def measure() -> dict[int, Timing]:
            return {index: self._time(runner, self.task.cases[index], sets) for index, sets in scored.items()}

        first = measure()
        is_slower = any(timing.slowdown and timing.slowdown.value > self.limit for timing in first.values())
        return (first, measure()) if is_slower else (first,)

    def _time(self, runner: Runner, case: Case, sets: list[ValueSet]) -> Timing:
        sides: dict[Side, Contender] = {"baseline": self.approved}
        sides |= {"candidate": self.changed} if self.changed else {}
        samples = sample_steadily(runner, case, sides, sets, self._schedule(runner, case, sets[0]))
        approved, subject = samples["baseline"], samples.get("candidate", samples["baseline"])
        rounds = (
            approved.rounds
            if self.changed
            else [1e6 * self.recorded_ms.get(case.index, 0)] * len(subject.rounds)
        )
        return Timing(
            approved_ms=approved.latency_ns / 1e6,
            latency_ms=subject.latency_ns / 1e6,
            slowdown=stats.paired_ratio([(subject.rounds, rounds)]) if rounds[0] else None,
        )

    def _schedule(self, runner: Runner, case: Case, values: ValueSet) -> Schedule:
        trials: list[tuple[Side, Trial]] = [
            ("baseline", Trial(runner.program(self.approved, case), values, timed=True))
        ]
        first_ns = 0.0 if runner.is_exact else runner.run(case, trials)[0].duration_ns or 0.0
        return schedule_for(runner, first_ns).model_copy(
            update={"scatter_limit": self.scatter_limits[case.index]}
        )
