"""The final audit: new values, the holdouts, the sanitizers and a new measurement, in a fresh worker."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from harness.backends.interface import Placement, Program, Trial
from harness.check.audit_checks import (
    AUDIT_STAGES,
    AuditCase,
    audit_cases,
    draw_passable,
    needs_one_set,
    run_audit_checks,
)
from harness.check.gates import require_gates
from harness.check.reference import Reference
from harness.common.command_lines import command_line
from harness.jobs.context import EvalContext
from harness.measure.runner import Contender, Failed, Runner, Side, has_host_code
from harness.measure.timing import Samples, Unstable, sample_steadily, summarize
from harness.model.artifact import Artifact
from harness.model.audit import Audit
from harness.model.buffers import ValueSet
from harness.model.errors import MachineError
from harness.model.frozen import Frozen
from harness.model.outcome import Check
from harness.task import Case
from harness.task.value_sets import AUDIT
from harness.workers.context import WorkerContext

FIRST_SIGHT_MARGIN = 1.10
FIRST_SIGHT_TICKS = 8
"""With the margin, how far a first launch may exceed the measured time: it is noisier than a round."""
_IN_A_ROW = 12
"""A whole number of turns for work that is done in every second, third, fourth or sixth launch."""
_MOST_REPEATS, _REPEATING_S = 7, 5.0


class Drawn(Frozen):
    """The result of drawing an audit's values."""

    skipped: tuple[str, ...]
    """Pools left undrawn because the baseline fails them too."""


@dataclass(frozen=True)
class DrawForAudit:
    """The job that draws an audit's new value sets, and writes them under `folder`."""

    context: EvalContext
    reference: Artifact | None
    folder: Path
    has_sequel: ClassVar[bool] = True

    def run(self, worker: WorkerContext) -> Drawn:
        try:
            return self._draw(worker)
        except Failed as failed:
            raise MachineError(f"The {failed.side} failed on new values. {_advice(self.context)}") from None

    def _draw(self, worker: WorkerContext) -> Drawn:
        runner = Runner(worker.device, self.context.task)
        reference = Reference(runner, worker.heartbeat, self.reference)
        reference.prepare(self.context.baseline, [each.case for each in audit_cases(runner.task)])
        skipped = []
        for audit_case in audit_cases(runner.task):
            case, pool = audit_case.case, self.folder / audit_case.pool
            needs_several = audit_case.is_scored or not runner.traits.checks_every_access
            needs_several &= audit_case.stage == "new_values" or not needs_one_set(runner, case)
            for number in range(runner.sets_in(AUDIT) if needs_several else 1):
                if values := draw_passable(reference, self.context.baseline, audit_case):
                    runner.write_set(pool, case, number, values)
                elif audit_case.is_optional:
                    skipped.append(audit_case.pool)
                    break
                else:
                    raise MachineError(
                        f"The starting kernel keeps failing on new values. {_advice(self.context)}"
                    )
        return Drawn(skipped=tuple(skipped))


@dataclass(frozen=True)
class AuditLeader:
    """The job that checks and measures one leader on the values that `DrawForAudit` wrote."""

    context: EvalContext
    leader: Artifact
    folder: Path
    drawn: Drawn
    follows_a_fault: bool = False
    """Whether an earlier leader was found wrong. Each new audit would give a flaky kernel another chance."""

    def run(self, worker: WorkerContext) -> Audit:
        runner = Runner(worker.device, self.context.task)
        checks: list[Check] = []
        stage = "new_values"
        try:
            cases = [each for each in audit_cases(runner.task) if each.pool not in self.drawn.skipped]
            self._prepare(runner, cases)
            # This comes before all else: it needs launches on values that the kernel has never met.
            first_sights = {
                case.index: self._first_sight(runner, case) for case in runner.task.performance_cases
            }
            results = run_audit_checks(
                runner,
                self.leader,
                self.context.control,
                cases,
                values_for=lambda audit_case: self._sets(runner, audit_case.case, audit_case.pool),
                name_for=lambda audit_case: audit_case.stage,
            )
            checks = [*_stages_without_cases(cases), *results.checks]
            if not results.passed:
                return Audit.of(checks)
            if self.follows_a_fault and runner.traits.is_hardware:
                for each in _again_and_again(cases):
                    stage = each.stage
                    self._gates(runner, each)
            stage = "measurement"
            return self._measure(runner, checks, first_sights)
        except Failed as failed:
            if failed.side != "candidate":
                raise MachineError(
                    f"The starting kernel failed during the audit. {_advice(self.context)}"
                ) from None
            return Audit.of([*checks, Check(name=stage, result="failed", detail=str(failed))])
        except Unstable:
            raise MachineError(Unstable.MESSAGE) from None

    def _sets(self, runner: Runner, case: Case, pool: str = "new_values") -> list[ValueSet]:
        return runner.read_pool(self.folder / pool, case)

    def _prepare(self, runner: Runner, cases: Sequence[AuditCase]) -> None:
        """Record any host code. The scored cases come first, as they are run first."""
        if not any(map(has_host_code, (self.leader, self.context.baseline))):
            return
        scored_first = sorted(cases, key=lambda each: not each.is_scored)
        work = [(each.case, self._sets(runner, each.case, each.pool)[0].inputs) for each in scored_first]
        runner.prepare(self.leader, work)
        runner.prepare(self.context.baseline, work[: len(runner.task.performance_cases)], "baseline")

    def _gates(self, runner: Runner, audit_case: AuditCase) -> None:
        case, sets = audit_case.case, self._sets(runner, audit_case.case, audit_case.pool)
        require_gates(runner, case, runner.program(self.leader, case, values=sets[0]), sets)

    def _placement(self, program: Program) -> Placement | None:
        # Beside a recording it is measured at the addresses of `end`. Random ones may be worse aligned, and slower.
        return "end" if has_host_code(self.context.baseline) and not program.recordings else None

    def _put_off_work(self, runner: Runner, case: Case, measured: Samples) -> Check | None:
        """Fail a kernel that counts its launches, and leaves work to one that a fresh module never reaches."""
        if self.leader.host or not self.leader.has_globals:  # The stockpile gate sees to a recording.
            return None
        program, trials = runner.program(self.leader, case), list[Trial]()
        sets = (values for values in self._sets(runner, case) if values.key in measured.by_set)
        for values in itertools.islice(itertools.cycle(sets), _IN_A_ROW):
            move_to = None if trials else self._placement(program)
            trials.append(Trial(program, values, move_to, timed=True, keep_globals=bool(trials)))
        usuals = [statistics.median(measured.by_set[trial.values.key]) for trial in trials]
        usual = statistics.fmean(usuals)
        for _ in range(1 if runner.traits.times_are_exact else 3):  # One launch may be interrupted.
            runs = runner.run(case, [("candidate", trial) for trial in trials])
            # A launch that is quicker than measured makes up for none that is slower.
            mean = statistics.fmean(map(max, usuals, (run.duration_ns or 0.0 for run in runs)))
            if not _exceeds(mean, usual, runner.device.info.timer_tick_ns):
                return None
        detail = f"Case {case.index} took {mean / 1e3:.2f} µs a launch over {len(trials)} in a row, "
        detail += f"{usual / 1e3:.2f} µs as measured."
        return Check(name="first_sight", result="failed", detail=detail)

    def _first_sight(self, runner: Runner, case: Case) -> dict[str, float]:
        """Time the kernel as an application would run it: loaded once, on one new input after another."""
        if not runner.traits.may_keep_state(self.leader):
            return {}
        first, *rest = self._sets(runner, case)
        program, trials = runner.program(self.leader, case, values=first), list[Trial]()
        for values in rest:
            if program.recordings or not trials:  # A recording has only two calls.
                trials.append(Trial(program, first, move_to=self._placement(program)))
            trials.append(Trial(program, values, timed=True, keep_globals=True))
        runs = runner.run(case, [("candidate", trial) for trial in trials])
        return {t.values.key: run.duration_ns for t, run in zip(trials, runs, strict=True) if run.duration_ns}

    def _measure(
        self, runner: Runner, checks: list[Check], first_sights: dict[int, dict[str, float]]
    ) -> Audit:
        sides: dict[Side, Contender] = {"baseline": self.context.baseline, "candidate": self.leader}
        schedules = self.context.schedules
        samples = {
            case.index: sample_steadily(runner, case, sides, self._sets(runner, case), schedules[case.index])
            for case in runner.task.performance_cases
        }
        measurement = summarize(runner, samples, schedules)
        tick_ns = runner.device.info.timer_tick_ns
        first_sight = judge_first_sight(
            {i: case["candidate"] for i, case in samples.items()}, first_sights, tick_ns
        )
        if first_sight.result == "passed":
            cases = runner.task.performance_cases
            found = (self._put_off_work(runner, case, samples[case.index]["candidate"]) for case in cases)
            try:
                first_sight = next(filter(None, found), first_sight)
            except Failed as failed:
                detail = f"{failed} This was in {_IN_A_ROW} launches in a row, with its variables kept."
                return Audit.of([*checks, Check(name="first_sight", result="failed", detail=detail)])
        speedup = measurement.speedup
        figure = f"{speedup.value:.3f}x the baseline ({speedup.low:.3f} to {speedup.high:.3f})"
        faster = Check(
            name="measurement",
            result="passed" if measurement.verdict == "faster" else "failed",
            detail=". ".join(filter(None, (figure, measurement.too_close))),
        )
        return Audit.of([*checks, first_sight, faster], measurement)


def _again_and_again(cases: Sequence[AuditCase]) -> Iterator[AuditCase]:
    deadline = time.monotonic() + _REPEATING_S
    return itertools.takewhile(lambda _: time.monotonic() < deadline, [*cases] * _MOST_REPEATS)


def _advice(context: EvalContext) -> str:
    return f"The operator can try the task with {command_line('check', context.task.folder)}."


def _stages_without_cases(cases: Sequence[AuditCase]) -> list[Check]:
    reason = "The task has no such case, or its starting kernel fails it too."
    empty = (stage for stage in AUDIT_STAGES if all(each.stage != stage for each in cases))
    return [Check(name=stage, result="not_run", detail=reason) for stage in empty]


def _exceeds(ns: float, measured_ns: float, tick_ns: float) -> bool:
    return ns > FIRST_SIGHT_MARGIN * measured_ns + FIRST_SIGHT_TICKS * tick_ns


def judge_first_sight(
    measured: dict[int, Samples], first_sights: dict[int, dict[str, float]], tick_ns: float
) -> Check:
    """Compare a kernel's times on new inputs with its measured times, and fail it if it was slower.

    This catches a kernel that is fast only on inputs that it has met, wherever it hides them, or only when
    just loaded.
    """
    if not any(first_sights.values()):
        return Check(
            name="first_sight", result="not_run", detail="On the simulator this kernel can keep no state."
        )
    for index, firsts in first_sights.items():
        pairs = [(ns, statistics.median(measured[index].by_set[key])) for key, ns in firsts.items()]
        if all(_exceeds(first, usual, tick_ns) for first, usual in pairs):
            first, usual = pairs[0]
            detail = (
                f"Case {index} took {first / 1e3:.2f} µs on new inputs, {usual / 1e3:.2f} µs as measured."
            )
            return Check(name="first_sight", result="failed", detail=detail)
    return Check(name="first_sight", result="passed")
