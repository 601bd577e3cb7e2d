"""Takes one solution through a session of its own, and rules on it."""

import contextlib
import re

from budgets.ledger import FORGIVEN_FAULTS
from harness.model.artifact import Compiled
from harness.model.audit import Audit
from harness.model.bench import OUTSIDE_THE_JAIL
from harness.model.errors import MachineError
from harness.model.locked_task import LockedTask
from harness.model.outcome import UNSEEN, Outcome
from harness.model.ratio import Verdict
from harness.sources import language_of
from harness.task import Task
from kernel_mcp.drafting.importers.pytorch_tasks import WITHOUT_TF32
from kernel_mcp.identity import Identity
from kernel_mcp.judging.libraries import NotInstalled, require_installed
from kernel_mcp.judging.model import Ruling, Solution
from kernel_mcp.session.account import NO_VERDICT
from kernel_mcp.session.closing import AUDIT_TRIES
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.session.opening import open_session
from kernel_mcp.session.session import Session
from kernel_mcp.store import sessions
from kernel_mcp.store.rows import Build, CandidateRow, SubmissionRow
from kernel_mcp.store.trials import current_session

CLIENT = "kernel-mcp judge"
_ASKS_FOR_TF32 = re.compile(r"allow_tf32\s*=\s*True|set_float32_matmul_precision\(\s*.(high|medium).\s*\)")


def rule_on(
    manager: SessionManager, who: Identity, lock: LockedTask, solution: Solution, built: Compiled
) -> Ruling:
    """Open or resume the solution's session, submit it, have it audited, and close the session.

    Raises `HarnessError` where the machine allowed no verdict.
    """
    with manager.results.read() as db:
        row = current_session(db, who.agent, solution.task, who.trial)
    run, folder = row and row.id, manager.settings.tasks[solution.task]
    facts = {"client": CLIENT, "solution": str(solution.file)}
    run = run or open_session(manager.results, manager.referee, manager.settings, who, lock, folder, facts)
    session = manager.session(who, run)
    try:
        ruling = _Hearing(manager, session, solution).ruling(built)
    except MachineError as error:
        ruling = Ruling(verdict="error", reason=str(error).removesuffix(" Call finish to try again."))
        manager.referee.warm_up()  # Raises if we are shutting down, which leaves the session to be resumed.
    with contextlib.suppress(MachineError):
        session.finish(f"the solution was judged: {ruling.verdict}")
    is_unconfined = session.account.reconcile().session.is_unconfined
    facts = {"run_id": run, "device": lock.device.name, "timer": lock.device.timer}
    repairs = lock.calibration.repairs.notes if lock.calibration.repairs else ()
    return ruling.model_copy(update=facts | {"is_unconfined": is_unconfined, "task_repairs": repairs})


class _Hearing:
    def __init__(self, manager: SessionManager, session: Session, solution: Solution) -> None:
        self._manager, self._session, self._solution = manager, session, solution

    def ruling(self, built: Compiled) -> Ruling:
        submission = self._submission() or self._submit(built)
        if isinstance(submission, Ruling):
            return submission
        outcome = submission.outcome
        if outcome.message.startswith(NO_VERDICT):
            raise MachineError(outcome.message)
        if outcome.message.endswith(UNSEEN):
            outcome = self._explained(outcome)
        if outcome.measurement is None:
            ruling = _rejection(outcome, self._session.candidate(str(submission.candidate)), built)
            return noting_tf32(ruling, self._session.task, self._solution.source)
        return _audited(self._audit(), outcome.measurement.verdict)

    def _explained(self, outcome: Outcome) -> Outcome:
        """Add what the session's own record must not hold. The rejection stands, whatever a second run does."""
        lock, referee = self._session.lock, self._manager.referee
        again = referee.failure_on_unseen_values(lock, referee.artifact(lock, self._solution.source))
        if again is None:
            return outcome.model_copy(update={"message": f"{outcome.message} It did not fail a second time."})
        return again.model_copy(
            update={"message": f"It is right on some values, but not all. {again.message}"}
        )

    def _submission(self) -> SubmissionRow | None:
        return next(iter(self._session.account.reconcile().submissions), None)

    def _submit(self, built: Compiled) -> SubmissionRow | Ruling:
        session, source = self._session, self._solution.source
        if built.status != "ok":  # A failed build is not cached, and would take as long again.
            with self._manager.results.write() as db:
                sessions.add_candidate(db, session.id, source, Build.of(built, language_of(source)))
        reply = {}
        # One more than are forgiven, as the last is charged and so leaves a submission that gives the cause.
        for _ in range(FORGIVEN_FAULTS + 1):
            if (state := session.account.reconcile()).session.state != "open":
                return Ruling(
                    verdict="timeout", reason=f"Its session closed first: {state.session.stop_reason}."
                )
            try:
                reply = session.compile(source)
                if reply["status"] != "unsupported" and "final" not in reply:
                    reply = session.submit(reply["candidate"], summary=self._solution.name)
            except MachineError as error:
                self._manager.referee.warm_up()
                reply = {"status": "error", "error": str(error)}
            if reply["status"] == "unsupported":
                return Ruling(verdict="unsupported", reason=reply["error"])
            if submission := self._submission():
                return submission
        raise MachineError(reply.get("error", NO_VERDICT))

    def _audit(self) -> Audit:
        """Return the submission's audit. A session audits only a leader, so any other is audited here."""
        session, referee = self._session, self._manager.referee
        for _ in range(AUDIT_TRIES - 1):
            with contextlib.suppress(MachineError):
                session.finish()
            referee.warm_up()
        state = session.account.reconcile()
        (submission,) = state.submissions
        if submission.audit:
            return submission.audit
        with referee.auditing(session.lock, session.id) as auditor:
            audit = auditor(referee.artifact(session.lock, self._solution.source))
        if _failed_check(audit):  # So that its evidence and `compare` do not show it as correct.
            with self._manager.results.write() as db:
                sessions.record_audit(db, session.id, submission.iteration, audit)
        return audit


def _rejection(outcome: Outcome, candidate: CandidateRow, built: Compiled) -> Ruling:
    """Rule on a solution that failed before it was timed."""
    assert outcome.status not in ("ok", "unstable")
    verdict, reason = outcome.status, outcome.message
    if candidate.build.status != "ok" and candidate.build.diagnostics:
        reason = candidate.build.diagnostics[0].message
        if built.status == "ok" and verdict == "compile_error":  # It was built, and raised when first called.
            verdict = "runtime_error"
    try:
        require_installed("\n".join([reason, *(each.message for each in built.diagnostics), built.log]))
    except NotInstalled as error:
        return Ruling(verdict="not_installed", reason=str(error))
    if OUTSIDE_THE_JAIL in reason:  # Elsewhere it might have been right.
        verdict = "unsupported"
    failed = next((case for case in outcome.cases if case.failure), None)
    errors = [each.max_error for each in failed.failure.mismatches] if failed and failed.failure else []
    is_located = not outcome.line or f"line {outcome.line}" in reason.lower()
    return Ruling(
        verdict=verdict,
        reason=reason if is_located else f"Line {outcome.line}: {reason}",
        failed_case=failed.case_index if failed else None,
        max_error=max(errors, key=float, default=None),
    )


def noting_tf32(ruling: Ruling, task: Task, source: str) -> Ruling:
    """Name a cause of wrong results that KernelBench's own checker may let pass."""
    if (
        ruling.verdict == "wrong_result"
        and WITHOUT_TF32 in task.description
        and _ASKS_FOR_TF32.search(source)
    ):
        note = "It turns TF32 on, which the task allows only if imported with --precision tf32."
        return ruling.model_copy(update={"reason": f"{ruling.reason} {note}"})
    return ruling


def _failed_check(audit: Audit) -> str | None:
    """Return what the audit found wrong."""
    if check := audit.fault:
        findings = [finding.message for finding in check.findings[:1]]
        return " ".join(filter(None, (f"{check.name}:", check.detail, *findings, check.caveat)))
    return None if audit.measurement else "It could not be measured."


def _audited(audit: Audit, submitted: Verdict) -> Ruling:
    """Rule on an audited solution. As in a session, it is faster only if both of its measurements say so."""
    if reason := _failed_check(audit):
        return Ruling(verdict="failed_audit", reason=reason, checks=audit.checks)
    assert audit.measurement
    verdict, ratio = audit.measurement.verdict, audit.measurement.speedup
    reason = f"Correct, at {ratio.value:.2f}× the baseline's speed"
    reason += f" (95% interval {ratio.low:.2f} to {ratio.high:.2f})." if ratio.low < ratio.high else "."
    reason += f" {audit.measurement.too_close}" if audit.measurement.too_close else ""
    if verdict == "faster" and submitted != "faster":
        verdict, reason = "same", f"{reason} Its first measurement did not show that gain."
    checks = tuple(check for check in audit.checks if check.name != "measurement")
    return Ruling(verdict=verdict, reason=reason, measurement=audit.measurement, checks=checks)
