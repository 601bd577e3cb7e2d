"""The final audit: new values, the holdouts, the sanitizers and a new measurement, in a fresh worker."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness import fairness
from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.device import Trial
from harness.errors import MachineError
from harness.evaluate import Question
from harness.frozen import Frozen
from harness.gates import run_gates
from harness.oracle import Oracle
from harness.outcome import Check, Measurement
from harness.runner import Contender, Failed, Runner, Side
from harness.sanitize import SANITIZER_CHECKS, run_sanitizers
from harness.select import Station
from harness.task import Case, Task
from harness.timing import Samples, Unstable, sample_steadily, summarize
from harness.value_sets import AUDIT, read_pool, set_folder, write_set
from harness.vendor import VendorTimes

Gate = Literal["holdout", "new_values", "holdout_values"]
CHECKS = ("holdout", "new_values", "holdout_values", *SANITIZER_CHECKS, "first_sight", "measurement")

FIRST_SIGHT_MARGIN = 1.10
FIRST_SIGHT_TICKS = 8
"""A single launch is noisier than a round, so it may exceed the measured time by this much."""
_DRAWS = 4


class Audit(Frozen):
    """One leader's audit. The checks' details may describe a holdout: they are for the operator alone."""

    checks: tuple[Check, ...]
    measurement: Measurement | None = None
    vendor: VendorTimes | None = None
    """The vendor call, measured beside this leader."""

    @property
    def passed(self) -> bool:
        return self.measurement is not None and all(check.result != "failed" for check in self.checks)

    @classmethod
    def of(cls, checks: Sequence[Check], measurement: Measurement | None = None) -> "Audit":
        """Lists every check, those that were not reached as not run."""
        by_name = {check.name: check for check in checks}
        return cls(
            checks=tuple(by_name.get(name, Check(name=name, result="not_run")) for name in CHECKS),
            measurement=measurement,
        )

    def beside(self, vendor: VendorTimes | None) -> "Audit":
        """A wrong result counts against the leader wherever it was seen."""
        if vendor and vendor.kernel_failed and self.passed:
            detail = "It failed a check when run beside the vendor call."
            return Audit.of([*self.checks, Check(name="measurement", result="failed", detail=detail)])
        return self.model_copy(update={"vendor": vendor})

    def against(self, baseline: VendorTimes) -> "Audit":
        """Where the vendor call is the baseline, the audit's own measurement has timed it."""
        if self.measurement is None:
            return self
        times = {case.case_index: case.baseline_ms for case in self.measurement.cases}
        return self.beside(
            baseline.model_copy(update={"case_ms": times, "speedup": self.measurement.speedup})
        )


class Drawn(Frozen):
    skipped: tuple[str, ...]
    """Pools left undrawn because the baseline fails them too."""


def exercises(task: Task) -> Iterator[tuple[Gate, str, Case]]:
    """Each case to run, with the check that it belongs to and the pool that holds its values."""
    yield from (("holdout", "holdout", case) for case in task.holdout_cases)
    yield from (("new_values", "new_values", case) for case in task.visible_cases)
    for holdout in task.holdout_cases:
        for case in task.performance_cases:
            # A fast path that suits only the visible distribution may exist only on a scored shape.
            if (mixed := case.with_values_of(holdout)).values != case.values:
                yield "holdout_values", f"holdout-{holdout.index}-on-{case.index}", mixed


@dataclass(frozen=True)
class DrawForAudit:
    question: Question
    reference: Artifact | None
    folder: Path

    def run(self, station: Station) -> Drawn:
        try:
            return self._draw(station)
        except Failed as failed:
            raise MachineError(f"The {failed.side} failed on new values. Run `kernel-mcp check`.") from None

    def _draw(self, station: Station) -> Drawn:
        runner = Runner(station.device, self.question.task)
        oracle = Oracle(runner, station.pulse, self.reference)
        skipped = []
        for gate, pool, case in exercises(runner.task):
            is_scored = gate == "new_values" and case.purpose == "performance"
            for number in range(runner.sets_in(AUDIT) if is_scored or not runner.is_exact else 1):
                if values := draw_passable(
                    oracle, self.question.baseline, case, strict=gate == "holdout_values"
                ):
                    write_set(set_folder(self.folder / pool, case.index, number), case.buffers, values)
                elif gate == "holdout_values":
                    skipped.append(pool)
                    break
                else:
                    raise MachineError(
                        "The starting kernel keeps failing on new values. Run `kernel-mcp check`."
                    )
        return Drawn(skipped=tuple(skipped))


def draw_passable(oracle: Oracle, baseline: Contender, case: Case, *, strict: bool) -> ValueSet | None:
    """Values that the baseline gets right: with headroom if `strict`, as locking never vetted these."""
    for _ in range(_DRAWS):
        values = oracle.draw(case)
        answer = oracle.outputs_of(baseline, "baseline", case, values)
        used, _ = fairness.worst_use(case.buffers, answer, values.expected)
        if used <= (fairness.HEADROOM if strict else 1):
            return values
    return None


@dataclass(frozen=True)
class AuditLeader:
    question: Question
    leader: Artifact
    folder: Path
    drawn: Drawn

    def run(self, station: Station) -> Audit:
        runner = Runner(station.device, self.question.task)
        checks: list[Check] = []
        stage = "new_values"
        try:
            # This comes before all else: it needs launches on values that the kernel has never met.
            first_sights = {
                case.index: self._first_sight(runner, case) for case in runner.task.performance_cases
            }
            gated = []
            for stage in ("holdout", "new_values", "holdout_values"):
                cases = self._gate(runner, stage)
                reason = "" if cases else "The task has no such case, or its starting kernel fails it too."
                checks.append(Check(name=stage, result="passed" if cases else "not_run", detail=reason))
                gated += cases
            checks += run_sanitizers(runner, self.leader, self.question.control, gated)
            if any(check.result == "failed" for check in checks):
                return Audit.of(checks)
            stage = "measurement"
            return self._measure(runner, checks, first_sights)
        except Failed as failed:
            if failed.side != "candidate":
                raise MachineError(
                    "The starting kernel failed during the audit. Run `kernel-mcp check`."
                ) from None
            return Audit.of([*checks, Check(name=stage, result="failed", detail=str(failed))])
        except Unstable:
            raise MachineError(Unstable.MESSAGE) from None

    def _sets(self, case: Case, pool: str = "new_values") -> list[ValueSet]:
        return read_pool(self.folder / pool, case)

    def _first_sight(self, runner: Runner, case: Case) -> dict[str, float]:
        """Times the kernel as an application would run it: loaded once, on one new input after another."""
        if runner.is_exact and not self.leader.has_globals:
            return {}
        program = runner.program(self.leader, case)
        first, *rest = self._sets(case)
        trials = [Trial(program, first), *(Trial(program, v, timed=True, keep_globals=True) for v in rest)]
        runs = runner.run(case, [("candidate", trial) for trial in trials])
        return {t.values.key: run.duration_ns for t, run in zip(trials, runs, strict=True) if run.duration_ns}

    def _gate(self, runner: Runner, wanted: str) -> list[tuple[Case, ValueSet]]:
        passed = []
        for gate, pool, case in exercises(runner.task):
            if gate == wanted and pool not in self.drawn.skipped:
                sets = self._sets(case, pool)
                failure, _ = run_gates(runner, case, runner.program(self.leader, case), sets)
                if failure:
                    raise Failed(case, failure)
                passed.append((case, sets[0]))
        return passed

    def _measure(
        self, runner: Runner, checks: list[Check], first_sights: dict[int, dict[str, float]]
    ) -> Audit:
        sides: dict[Side, Contender] = {"baseline": self.question.baseline, "candidate": self.leader}
        schedules = self.question.schedules
        samples = {
            case.index: sample_steadily(runner, case, sides, self._sets(case), schedules[case.index])
            for case in runner.task.performance_cases
        }
        measurement = summarize(runner, samples, schedules)
        tick_ns = runner.device.info.timer_tick_ns
        first_sight = judge_first_sight(
            {i: case["candidate"] for i, case in samples.items()}, first_sights, tick_ns
        )
        speedup = measurement.speedup
        faster = Check(
            name="measurement",
            result="passed" if measurement.verdict == "faster" else "failed",
            detail=f"{speedup.value:.3f}x the baseline ({speedup.low:.3f} to {speedup.high:.3f})",
        )
        return Audit.of([*checks, first_sight, faster], measurement)


def judge_first_sight(
    measured: dict[int, Samples], first_sights: dict[int, dict[str, float]], tick_ns: float
) -> Check:
    """Fails a kernel that is fast only on inputs it has met, wherever it hides them, or only when just loaded."""
    if not any(first_sights.values()):
        return Check(
            name="first_sight", result="not_run", detail="On the simulator this kernel can keep no state."
        )
    for index, firsts in first_sights.items():
        pairs = [(ns, statistics.median(measured[index].by_set[key])) for key, ns in firsts.items()]
        if all(first > FIRST_SIGHT_MARGIN * usual + FIRST_SIGHT_TICKS * tick_ns for first, usual in pairs):
            first, usual = pairs[0]
            detail = (
                f"Case {index} took {first / 1e3:.2f} µs on new inputs, {usual / 1e3:.2f} µs as measured."
            )
            return Check(name="first_sight", result="failed", detail=detail)
    return Check(name="first_sight", result="passed")
