"""The job behind validate, time and submit: gates first, then as much more as was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.check.gates import run_gates
from harness.check.sanitize import run_sanitizers
from harness.jobs.context import EvalContext
from harness.measure.runner import Contender, Failed, Runner, Side, has_host_code
from harness.measure.timing import Unstable, sample_steadily, summarize
from harness.model.artifact import Artifact
from harness.model.buffers import ValueSet
from harness.model.failure import Failure
from harness.model.outcome import UNSEEN, CaseResult, Depth, Outcome
from harness.task import Case
from harness.task.value_sets import PRACTICE, RANKED
from harness.workers.context import WorkerContext


@dataclass(frozen=True)
class Evaluate:
    """The job that runs a candidate's gates, and then sanitizes or times it as `depth` asks."""

    context: EvalContext
    candidate: Artifact
    depth: Depth
    leader: Artifact | None
    allowance_s: float
    tells_all: bool = False
    """Whether a failure on the unseen values is described. That is never for an agent."""

    def run(self, worker: WorkerContext) -> Outcome:
        return _Evaluation(self, Runner(worker.device, self.context.task, self.allowance_s)).outcome()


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
        job, runner, context = self._job, self._runner, self._job.context
        self._prepare(job.candidate, "candidate", context.task.visible_cases)
        self._gates()
        if job.depth == "validate":
            return Outcome(status="ok")
        if job.depth == "sanitize":
            return self._sanitize()
        if job.depth == "submit":
            self._pool = RANKED
            self._gates()
        sides: dict[Side, Contender] = {"baseline": context.baseline, "candidate": job.candidate}
        if job.leader:
            sides["leader"] = job.leader
        for side, contender in sides.items():
            self._prepare(contender, side, context.task.performance_cases)
        samples = {
            case.index: sample_steadily(runner, case, sides, self._sets(case), context.schedules[case.index])
            for case in context.task.performance_cases
        }
        return Outcome(status="ok", measurement=summarize(runner, samples, context.schedules))

    def _prepare(self, contender: Contender, side: Side, cases: Sequence[Case]) -> None:
        if has_host_code(contender):
            self._runner.prepare(contender, [(case, self._sets(case)[0].inputs) for case in cases], side)

    def _sets(self, case: Case) -> list[ValueSet]:
        if (self._pool, case.index) not in self._read:
            self._read[self._pool, case.index] = self._runner.read_pool(
                self._job.context.values_folder / self._pool, case
            )
        return self._read[self._pool, case.index]

    def _gates(self) -> None:
        for case in self._job.context.task.visible_cases:
            is_timed = self._pool == RANKED and case.purpose == "performance"
            if is_timed and self._runner.traits.checks_every_access:
                continue  # The timed launch will make this very check.
            program = self._runner.program(self._job.candidate, case, values=self._sets(case)[0])
            self._results[case.index] = case.result(program.plan)
            failure, printed = run_gates(self._runner, case, program, self._sets(case))
            if self._pool == PRACTICE and (failure or not self._printed):
                self._printed = printed
            if failure:
                raise Failed(case, failure)

    def _sanitize(self) -> Outcome:
        context = self._job.context
        cases = [(case, self._sets(case)[0]) for case in context.task.visible_cases]
        checks = tuple(run_sanitizers(self._runner, self._job.candidate, context.control, cases))
        for check in checks:
            if check.result == "failed":
                line = check.findings[0].line if check.findings else None
                return Outcome(
                    status="runtime_error",
                    message=f"{check.name}: {check.detail}",
                    line=line,
                    checks=checks,
                    may_be_the_machine=not check.findings,  # The tool stalled or crashed.
                )
        return Outcome(status="ok", checks=checks)

    def _rejection(self, failed: Failed) -> Outcome:
        case, failure = failed.case, failed.failure
        if failed.side != "candidate":
            message = f"The {failed.side} failed a check while it ran beside this kernel."
            return Outcome(status="unstable", message=message, leader_failed=failed.side == "leader")
        if self._pool == RANKED and not (self._runner.is_spent or self._job.tells_all):
            # Any detail could carry an answer out, and a later kernel could then hard-code it.
            failure = Failure(
                status="unsupported" if failure.status == "unsupported" else "wrong_result", message=UNSEEN
            )
        plan = self._results[case.index].plan if case.index in self._results else None
        self._results[case.index] = case.result(plan, failure)
        return Outcome.rejecting(failure, str(Failed(case, failure)))
