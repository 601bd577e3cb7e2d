"""The wording of replies. They are read by a model: short, located, and ending with the next step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.lock import Lock
from harness.outcome import Measurement, Outcome
from harness.task import Task
from kernel_mcp.evidence.documents import Document, audit_fields, speedup_fields
from kernel_mcp.evidence.records import Build, CandidateRow, Story, SubmissionRow
from kernel_mcp.session.books import NO_VERDICT

_PRINTED_CHARACTERS = 1500
_SHOWN_DIAGNOSTICS = 6

REPEATED = {"repeated": "This is the earlier result for the same source. Nothing was charged."}
AFTER_NO_TOOLCHAIN = "Nothing was charged. Tell the user, and go on with ordinary CUDA."
AFTER_CLOSE = "The session is closed. Tell the user the result and where the evidence is."


def rounded(value: Any) -> Any:
    """Four significant digits, all the way down. The evidence keeps the rest."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


def build_fields(build: Build) -> Document:
    fields: Document = {}
    if build.diagnostics:
        shown = build.diagnostics[:_SHOWN_DIAGNOSTICS]
        fields["diagnostics"] = [diagnostic.model_dump(exclude_defaults=True) for diagnostic in shown]
        if omitted := build.omitted_diagnostics + len(build.diagnostics) - len(shown):
            advice = "" if build.status == "ok" else " Fix these first: later ones often follow from them."
            fields["cut"] = f"{omitted} more diagnostics.{advice}"
    if build.kernels:
        fields["kernels"] = [
            {
                "kernel": name,
                "registers": kernel.registers,
                "spill_bytes": kernel.spill_store_bytes,
                "local_bytes": kernel.stack_bytes,
                "static_shared_bytes": kernel.static_shared_bytes,
            }
            for name, kernel in build.kernels.items()
        ]
    if build.is_precompiled:
        fields["precompiled_with"] = build.toolchain
    return fields


def outcome_fields(outcome: Outcome, task: Task, lock: Lock | None, rival: str = "leader") -> Document:
    """`lock` is None where the task was never locked, as nothing ran."""
    fields: Document = {}
    if outcome.message:
        fields["error"] = outcome.message
    if outcome.line:
        fields["line"] = outcome.line
    if outcome.measurement and lock:
        fields |= _measurement_fields(outcome.measurement, task, lock, rival)
    elif outcome.cases:
        fields["cases_passed"] = [case.case_index for case in outcome.cases if not case.failure]
    if outcome.checks:
        fields["sanitizer"] = {check.name: check.result for check in outcome.checks}
        fields["findings"] = [
            {"tool": check.name, **finding.model_dump()}
            for check in outcome.checks
            for finding in check.findings[:3]
        ]
        if reason := next((check.detail for check in outcome.checks if check.result == "not_run"), None):
            fields["not_run_because"] = reason
    if outcome.printed:
        fields["printf"] = outcome.printed[:_PRINTED_CHARACTERS]
        if len(outcome.printed) > _PRINTED_CHARACTERS:
            fields["cut"] = (
                "Only the start of the printf text is kept. Print from fewer threads to see the rest."
            )
    return fields


def _measurement_fields(measurement: Measurement, task: Task, lock: Lock, rival: str) -> Document:
    cases = [
        {
            "case": case.case_index,
            "size": task.cases[case.case_index].size_summary,
            "latency_ms": case.latency_ms,
            "baseline_ms": case.baseline_ms,
            **vendor_time(lock, case.case_index),
            "speedup": case.speedup.value,
        }
        for case in measurement.cases
    ]
    fields = {**speedup_fields(measurement), "cases": cases, "cache": measurement.cache}
    if measurement.against_leader:
        fields[f"speedup_vs_{rival}"] = measurement.against_leader.value
    if against_vendor := lock.speedup_vs_vendor(measurement.speedup.value):
        fields["speedup_vs_vendor"] = against_vendor
    return dict(rounded(fields))


def vendor_time(lock: Lock, case_index: int) -> Document:
    milliseconds = lock.vendor.case_ms.get(case_index) if lock.vendor else None
    return {"vendor_ms": rounded(milliseconds)} if milliseconds else {}


def submission_fields(submission: SubmissionRow, task: Task, lock: Lock) -> Document:
    identity = {"candidate": f"c{submission.candidate}", "iteration": submission.iteration}
    return identity | {"is_best": submission.is_best} | outcome_fields(submission.outcome, task, lock)


def candidate_fields(candidate: CandidateRow, latest: Mapping[str, Outcome]) -> Document:
    results = {"compile": {"status": candidate.build.status}} | {
        tool: {"status": outcome.status}
        | ({"error": outcome.message[:300]} if outcome.message else {})
        | (rounded(speedup_fields(outcome.measurement)) if outcome.measurement else {})
        for tool, outcome in latest.items()
    }
    return {"candidate": candidate.name, **build_fields(candidate.build), "results": results}


def progress(story: Story) -> Document:
    history = [
        {"iteration": row.iteration, "candidate": f"c{row.candidate}", "status": row.outcome.status}
        | ({"speedup": m.speedup.value, "verdict": m.verdict} if (m := row.outcome.measurement) else {})
        | {"summary": row.summary[:80]}
        for row in story.submissions
    ]
    return dict(rounded({"state": story.session.state, "leader": _leader(story), "history": history}))


def final_fields(story: Story, results: Path) -> Document:
    audit = audit_fields(story)
    if audit:  # Which check a leader failed could say something of a holdout.
        audit["rejected_leaders"] = [
            {"iteration": r["iteration"], "candidate": r["candidate"]} for r in audit["rejected_leaders"]
        ]
    return {
        "state": story.session.state,
        "termination": story.session.termination,
        "leader": rounded(_leader(story)),
        "audit": audit,
        "evidence": str(results / story.session.id),
    }


def _leader(story: Story) -> Document:
    leader, best, lock = story.leader, story.best, story.session.lock
    baseline = None if lock.calibration.baseline_library else "c0"
    fields: Document = {"iteration": 0, "candidate": baseline, "speedup": 1.0, "latency_ms": lock.baseline_ms}
    if leader and best:
        identity = {"iteration": leader.iteration, "candidate": f"c{leader.candidate}"}
        fields = identity | speedup_fields(best) | {"latency_ms": best.latency_ms}
    return fields | ({"speedup_vs_vendor": ratio} if (ratio := story.speedup_vs_vendor) else {})


def after_start(story: Story) -> str:
    if story.submissions:
        return "Resumed. Read the leader with status(candidate), then compile your next idea."
    return "Write a faster kernel and call compile; check it with time; submit only what is right and faster."


def after_compile(candidate: CandidateRow) -> str:
    if candidate.build.status == "ok":
        return f"Call time with candidate={candidate.name}: it validates, then measures."
    if candidate.build.status == "timeout":
        return "The compiler ran out of time. Unroll less, or simplify the templates, and compile again."
    return f"Fix it and compile again; base={candidate.name} with edits saves sending the whole file."


def after_outcome(tool: str, candidate: CandidateRow, outcome: Outcome) -> str:
    if outcome.status == "unstable":
        return f"This says nothing of the kernel. Call {tool} again."
    if outcome.status == "unsupported":
        return "Nothing was charged. This kernel needs a GPU: write it without that feature."
    if outcome.status != "ok":
        return f"Fix it, then compile (base={candidate.name} with edits) and validate."
    if tool == "validate":
        return "It is right on the visible cases. Call time."
    if tool == "profile":
        return "Change one thing, compile, and time it."
    if outcome.measurement and outcome.measurement.verdict == "faster":
        return "Submit it if it also beats the leader (see status), or profile it for the next idea."
    return "It does not beat the baseline, so do not submit it. Call profile to see what limits it."


def after_submit(submission: SubmissionRow) -> str:
    if submission.outcome.message.startswith(NO_VERDICT):
        return "The submission is spent. To submit this kernel again, compile it with a comment added."
    if submission.outcome.status != "ok":
        return "Rejected, and the submission is spent. Fix it, and use time before you submit again."
    lead = "It is the new leader." if submission.is_best else "It is right, but does not beat the leader."
    return f"{lead} Try another idea, or call finish."


def after_status(story: Story) -> str:
    if story.session.state == "open":
        return "Compile your next idea, or call finish."
    return "Call finish for the audited result."
