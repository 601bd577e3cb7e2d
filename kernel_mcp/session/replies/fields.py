"""The fields of a reply that describe a build, an outcome, a submission or the whole session."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.model.device import DeviceInfo
from harness.model.locked_task import LockedTask
from harness.model.outcome import Measurement, Outcome
from harness.task import Task
from kernel_mcp.evidence.documents import Document, audit_fields, speedup_fields
from kernel_mcp.evidence.host_code import case_host_fields, host_fields
from kernel_mcp.evidence.remarks import margin_remark
from kernel_mcp.session.replies.paging import PAGE_BYTES, page
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import Build, CandidateRow, SubmissionRow

_PRINTED_CHARACTERS = 1500
_SHOWN_DIAGNOSTICS = 6

REPEATED = {"repeated": "This is the earlier result for the same source. Nothing was charged."}


def rounded(value: Any) -> Any:
    """Round every float, however deeply nested, to four significant digits. The evidence keeps the rest."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


def short_timer_fields(device: DeviceInfo) -> Document:
    """Return how times are made, for a reply to an agent that has had the whole notice in its brief."""
    return {"timer": device.timer} | (
        {"notice": "Modelled: no GPU measurement."} if device.traits.notice else {}
    )


def build_fields(build: Build) -> Document:
    fields: Document = {"language": build.language}
    if build.confinement == "unconfined":
        fields["unconfined"] = True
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


def outcome_fields(outcome: Outcome, task: Task, lock: LockedTask | None, rival: str = "leader") -> Document:
    """Describe an outcome for a reply. `lock` is None where the task was never locked, as nothing ran."""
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


def _measurement_fields(measurement: Measurement, task: Task, lock: LockedTask, rival: str) -> Document:
    cases = [
        {
            "case": case.case_index,
            "size": task.cases[case.case_index].size_summary,
            "latency_ms": case.latency_ms,
            "baseline_ms": case.baseline_ms,
            **vendor_time(lock, case.case_index),
            "speedup": case.speedup.value,
            **case_host_fields(case),
        }
        for case in measurement.cases
    ]
    fields = {
        **speedup_fields(measurement),
        **host_fields(measurement),
        "cases": cases,
        "cache": measurement.cache,
    }
    if measurement.against_leader:
        fields[f"speedup_vs_{rival}"] = measurement.against_leader.value
    if against_vendor := lock.speedup_vs_vendor(measurement.speedup.value):
        fields["speedup_vs_vendor"] = against_vendor
    if remark := margin_remark(measurement, rival):
        fields["too_close"] = remark
    return dict(rounded(fields))


def vendor_time(lock: LockedTask, case_index: int) -> Document:
    milliseconds = lock.vendor.case_ms.get(case_index) if lock.vendor else None
    return {"vendor_ms": rounded(milliseconds)} if milliseconds else {}


def submission_fields(submission: SubmissionRow, task: Task, lock: LockedTask) -> Document:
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


def progress(state: SessionState, start: int = 1, room: int = PAGE_BYTES) -> Document:
    """Describe the session so far: its state, its leader, and the submissions from `start` that fit in `room`."""
    history = page("history", state.submissions, _history_entry, "status", start, room)
    return {"state": state.session.state, "leader": rounded(_leader(state)), **history}


def _history_entry(row: SubmissionRow) -> Document:
    found = row.outcome.measurement
    return (
        {"iteration": row.iteration, "candidate": f"c{row.candidate}", "status": row.outcome.status}
        | ({"speedup": rounded(found.speedup.value), "verdict": found.verdict} if found else {})
        | ({"disqualified": "It was rejected later."} if row.is_disqualified else {})
        | {"summary": row.summary[:80]}
    )


def final_fields(state: SessionState, results: Path) -> Document:
    """Describe a closed session: its leader, its audit and where the evidence is."""
    audit = audit_fields(state)
    if audit:  # Which check a leader failed could say something of a holdout.
        audit["rejected_leaders"] = [
            {"iteration": r["iteration"], "candidate": r["candidate"]} for r in audit["rejected_leaders"]
        ]
    return {
        "state": state.session.state,
        "termination": state.session.termination,
        "leader": rounded(_leader(state)),
        "audit": rounded(audit),
        "evidence": str(results / state.session.id),
    }


def _leader(state: SessionState) -> Document:
    leader, best, lock = state.leader, state.best, state.session.lock
    baseline = None if lock.calibration.baseline_library else "c0"
    fields: Document = {"iteration": 0, "candidate": baseline, "speedup": 1.0, "latency_ms": lock.baseline_ms}
    if leader and best:
        identity = {"iteration": leader.iteration, "candidate": f"c{leader.candidate}"}
        fields = identity | speedup_fields(best) | {"latency_ms": best.latency_ms} | host_fields(best)
    return fields | ({"speedup_vs_vendor": ratio} if (ratio := state.speedup_vs_vendor) else {})
