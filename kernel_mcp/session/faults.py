"""A fault counts in whichever call it was seen, so that a flaky kernel cannot win on a lucky run."""

from collections.abc import Sequence

from harness.model.audit import Audit
from harness.model.outcome import Check, Outcome
from harness.model.sweep import Sweep
from harness.sources import Variants
from kernel_mcp.store import sessions
from kernel_mcp.store.database import Transaction
from kernel_mcp.store.rows import CandidateRow, hash_source


def is_fault(candidate: CandidateRow, outcome: Outcome) -> bool:
    """Return whether an outcome shows the candidate to be wrong. Host code may raise for want of memory or disk."""
    crashed = outcome.status == "runtime_error" and candidate.build.language == "device"
    return outcome.status == "wrong_result" or (crashed and not outcome.may_be_the_machine)


def known_fault(db: Transaction, session: str, candidate: CandidateRow) -> Outcome | None:
    """Return a rejection of the candidate, if some call has shown it to be wrong."""
    for tool, outcome in sessions.failed_results(db, session, candidate.number):
        if is_fault(candidate, outcome):
            message = f"{outcome.message} A call of {tool} found this."
            return outcome.model_copy(update={"message": message, "busy_s": 0.0})
    return None


def record_result(
    db: Transaction, session: str, candidate: CandidateRow, tool: str, outcome: Outcome
) -> str | None:
    """Store a call's outcome. If the candidate cannot win, and the outcome does not show that, return why."""
    sessions.add_result(db, session, candidate.number, tool, outcome)
    fault = known_fault(db, session, candidate)
    if fault is None:
        return None
    submission = sessions.read_session_state(db, session).submission_of(candidate.number)
    if submission and submission.outcome.status == "ok" and not submission.is_disqualified:
        disqualify(db, session, submission.iteration, fault.message, fault.checks)
        return f"{candidate.name} passed submit, but has now failed, so it cannot win."
    return (
        f"{candidate.name} has failed before, so it cannot win. {fault.message}"
        if outcome.status == "ok"
        else None
    )


def record_sweep(
    db: Transaction, session: str, original: CandidateRow, variants: Variants, sweep: Sweep
) -> list[str | None]:
    """Store the faults that a sweep found in sources which are candidates, and return what `record_result` does."""
    seen = [(original, sweep.original_failure)]
    for tried in sweep.tried:
        if tried.outcome.status != "ok":
            digest = hash_source(variants.source_with(tried.values))
            if known := sessions.find_candidate(db, session, "source_hash", digest):
                seen.append((known, tried.outcome))
    return [
        record_result(db, session, candidate, "tune", outcome)
        for candidate, outcome in seen
        if outcome and is_fault(candidate, outcome)
    ]


def disqualify(
    db: Transaction, session: str, iteration: int, detail: str, checks: Sequence[Check] = ()
) -> None:
    """Record that a submission which had passed was seen to fail, in one of these checks or else in a launch."""
    failed = [check for check in checks if check.result == "failed"]
    failed = failed or [Check(name="measurement", result="failed", detail=detail)]
    sessions.record_audit(db, session, iteration, Audit.of(failed))
