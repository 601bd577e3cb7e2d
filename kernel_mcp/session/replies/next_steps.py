"""The sentence that ends each reply, and tells the agent what to do next."""

from collections.abc import Sequence

from harness.model.artifact import Language
from harness.model.outcome import Outcome
from kernel_mcp.evidence.documents import nvcc_fields
from kernel_mcp.evidence.remarks import fails_to_beat_nvcc, margin_remark, nvcc_remark
from kernel_mcp.session.account import NO_VERDICT
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import CandidateRow, SubmissionRow

AFTER_NO_TOOLCHAIN = "Nothing was charged. Tell the user, and go on with ordinary CUDA."

AFTER_UNSUPPORTED_HOST_CODE = (
    "Only its device seconds were charged. Write it without that, or in another language."
)

AFTER_READING = "Go on with your task."

AFTER_CLOSE = "The session is closed. Tell the user the result and where the evidence is."


def after_start(state: SessionState) -> str:
    if state.submissions:
        return "Resumed. Read the leader with status(candidate), then compile your next idea."
    return "Write a faster kernel and call compile; check it with time; submit only what is right and faster."


def after_refused_language(allowed: Sequence[Language]) -> str:
    return f"Nothing was charged. Write it in {' or '.join(allowed)}, as the brief shows."


def after_compile(candidate: CandidateRow) -> str:
    if candidate.build.status == "ok":
        return f"Call time with candidate={candidate.name}: it validates, then measures."
    if candidate.build.status == "timeout" and candidate.build.language == "device":
        return "The compiler ran out of time. Unroll less, or simplify the templates, and compile again."
    return f"Fix it and compile again; base={candidate.name} with edits saves sending the whole file."


def after_fault(candidate: CandidateRow) -> str:
    return f"Fix it, then compile (base={candidate.name} with edits) and validate."


def after_outcome(tool: str, candidate: CandidateRow, outcome: Outcome) -> str:
    if outcome.status == "unstable":
        return f"This says nothing of the kernel. Call {tool} again."
    if outcome.status == "unsupported" and candidate.build.language != "device":
        return AFTER_UNSUPPORTED_HOST_CODE
    if outcome.status == "unsupported":
        return "Nothing was charged. This kernel needs a GPU: write it without that feature."
    if outcome.status != "ok":
        return after_fault(candidate)
    if tool == "validate":
        return "It is right on the visible cases. Call time."
    if tool == "profile":
        return "Change one thing, compile, and time it."
    if outcome.measurement and outcome.measurement.verdict == "faster":
        return "Submit it if it also beats the leader (see status), or profile it for the next idea."
    if margin_remark(outcome.measurement):
        return "The gain is too small to count, or too unsure (see too_close). Do not submit it. Call profile for more."
    return "It does not beat the baseline, so do not submit it. Call profile to see what limits it."


def after_submit(submission: SubmissionRow) -> str:
    if submission.outcome.message.startswith(NO_VERDICT):
        return "The submission is spent. To submit this kernel again, compile it with a comment added."
    if submission.outcome.status != "ok":
        return "Rejected, and the submission is spent. Fix it, and use time before you submit again."
    if submission.is_disqualified:
        return "It has been rejected since, and cannot win. Try another idea, or call finish."
    if margin_remark(submission.outcome.measurement):
        return "It is right, but the gain is too small to count, or too unsure. Try another idea, or call finish."
    lead = "It is the new leader." if submission.is_best else "It is right, but does not beat the leader."
    return f"{lead} Try another idea, or call finish."


def after_close(state: SessionState) -> str:
    nvcc = nvcc_fields(state.leader.audit if state.leader else None).get("nvcc")
    if nvcc and fails_to_beat_nvcc(nvcc):
        return f"{AFTER_CLOSE} Tell them too that the winner may gain them nothing. {nvcc_remark(nvcc)}"
    return AFTER_CLOSE


def after_status(state: SessionState) -> str:
    if state.session.state == "open":
        return "Compile your next idea, or call finish."
    return "Call finish for the audited result."


def after_sweep(original: CandidateRow, winner: CandidateRow) -> str:
    if winner.number == original.number:
        return f"{original.name} already has the best of these values. Try another idea, or submit it."
    return f"Submit {winner.name} if it beats the leader (see status), or profile it for the next idea."
