"""The job behind validate, time and submit: gates first, then as much more as was asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.failure import Failure
from harness.gates import run_gates
from harness.outcome import CaseResult, Outcome
from harness.runner import Contender, Failed, Runner, Side
from harness.sanitize import run_sanitizers
from harness.select import Station
from harness.task import Case, Task
from harness.timing import Schedule, Unstable, sample_steadily, summarize
from harness.value_sets import PRACTICE, RANKED, read_pool

Depth = Literal["validate", "sanitize", "time", "submit"]

_UNSEEN = "It passed on the values that validate uses, but failed on the unseen values that submit uses."


@dataclass(frozen=True)
class Question:
    """All that a job needs of a locked task."""

    task: Task
    baseline: Contender
    values_folder: Path
    schedules: dict[int, Schedule]
    control: Artifact
    """A kernel that is known to be sound: the starting kernel, or else one that does nothing."""


@dataclass(frozen=True)
class Evaluate:
    question: Question
    candidate: Artifact
    depth: Depth
    leader: Artifact | None
    allowance_s: float

    def run(self, station: Station) -> Outcome:
        return _Evaluation(self, Runner(station.device, self.question.task, self.allowance_s)).outcome()


class _Evaluation:
    def __init__(self, job: Evaluate, runner: Runner) -> None:
        self._job, self._runner = job, runner
        self._results: dict[int, CaseResult] = {}
        self._read: dict[tuple[str, int], list[ValueSet]] = {}
        self._printed = ""
        self._pool = PRACTICE

    def outcome(self) -> Outcome:
        try:
            outcome = self._evaluate()
        except Failed as failed:
            outcome = self._rejection(failed)
        except Unstable:
            outcome = Outcome(status="unstable", message=Unstable.MESSAGE)
        cases = () if outcome.status == "unstable" else tuple(self._results.values())
        return outcome.model_copy(
            update={"cases": cases, "printed": self._printed, "busy_s": self._runner.busy_s}
        )

    def _evaluate(self) -> Outcome:
        job, runner, question = self._job, self._runner, self._job.question
        self._gates()
        if job.depth == "validate":
            return Outcome(status="ok")
        if job.depth == "sanitize":
            return self._sanitize()
        if job.depth == "submit":
            self._pool = RANKED
            self._gates()
        sides: dict[Side, Contender] = {"baseline": question.baseline, "candidate": job.candidate}
        if job.leader:
            sides["leader"] = job.leader
        samples = {
            case.index: sample_steadily(runner, case, sides, self._sets(case), question.schedules[case.index])
            for case in question.task.performance_cases
        }
        return Outcome(status="ok", measurement=summarize(runner, samples, question.schedules))

    def _sets(self, case: Case) -> list[ValueSet]:
        if (self._pool, case.index) not in self._read:
            self._read[self._pool, case.index] = read_pool(
                self._job.question.values_folder / self._pool, case
            )
        return self._read[self._pool, case.index]

    def _gates(self) -> None:
        for case in self._job.question.task.visible_cases:
            if self._pool == RANKED and self._runner.is_exact and case.purpose == "performance":
                continue  # The one counted launch is this very check.
            program = self._runner.program(self._job.candidate, case)
            self._results[case.index] = CaseResult.of(case, program.plan)
            failure, printed = run_gates(self._runner, case, program, self._sets(case))
            if self._pool == PRACTICE and (failure or not self._printed):
                self._printed = printed
            if failure:
                raise Failed(case, failure)

    def _sanitize(self) -> Outcome:
        question = self._job.question
        cases = [(case, self._sets(case)[0]) for case in question.task.visible_cases]
        checks = tuple(run_sanitizers(self._runner, self._job.candidate, question.control, cases))
        for check in checks:
            if check.result == "failed":
                line = check.findings[0].line if check.findings else None
                return Outcome(
                    status="runtime_error", message=f"{check.name}: {check.detail}", line=line, checks=checks
                )
        return Outcome(status="ok", checks=checks)

    def _rejection(self, failed: Failed) -> Outcome:
        case, failure = failed.case, failed.failure
        if failed.side != "candidate":
            message = f"The {failed.side} failed a check while it ran beside this kernel."
            return Outcome(status="unstable", message=message, leader_failed=failed.side == "leader")
        if self._pool == RANKED and not self._runner.is_spent:
            # Any detail could carry an answer out, and a later kernel could then hard-code it.
            failure = Failure(
                status="unsupported" if failure.status == "unsupported" else "wrong_result", message=_UNSEEN
            )
        plan = self._results[case.index].plan if case.index in self._results else None
        self._results[case.index] = CaseResult.of(case, plan, failure)
        return Outcome.rejecting(failure, str(Failed(case, failure)))
