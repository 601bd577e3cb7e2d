"""A fault counts in whichever call it was seen, so that a flaky kernel cannot win on a lucky run."""

from harness.model.audit import Audit
from harness.model.outcome import Check, Outcome
from kernel_mcp.store import sessions
from kernel_mcp.store.database import Transaction
from kernel_mcp.store.rows import CandidateRow


def known_fault(db: Transaction, session: str, candidate: CandidateRow) -> Outcome | None:
    """Return a rejection of the candidate, if some call has shown it to be wrong."""
    # Host code may also raise for want of the machine's memory or disk.
    statuses = (
        ("wrong_result", "runtime_error") if candidate.build.language == "device" else ("wrong_result",)
    )
    for tool, outcome in sessions.read_results(db, session, candidate.number):
        if outcome.status in statuses:
            message = f"{outcome.message} A call of {tool} found this."
            return outcome.model_copy(update={"message": message, "busy_s": 0.0})
    return None


def disqualify(db: Transaction, session: str, iteration: int, detail: str) -> None:
    """Record that a submission which had passed was seen to fail."""
    check = Check(name="measurement", result="failed", detail=detail)
    sessions.record_audit(db, session, iteration, Audit.of([check]))


def disqualify_if_wrong(db: Transaction, session: str, candidate: CandidateRow) -> bool:
    """Disqualify the candidate's submission if it stands despite a known fault, and return whether it did."""
    submission = sessions.read_session_state(db, session).submission_of(candidate.number)
    if submission is None or submission.outcome.status != "ok" or submission.is_disqualified:
        return False
    if fault := known_fault(db, session, candidate):
        disqualify(db, session, submission.iteration, fault.message)
    return fault is not None
