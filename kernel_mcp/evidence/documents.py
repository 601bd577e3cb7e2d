"""history.json, summary.json, config.json and device.json, as plain data derived from the record."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from budgets.ledger import Usage
from harness.model.audit import Audit
from harness.model.device import DeviceInfo
from harness.model.locked_task import LockedTask
from harness.model.outcome import CaseResult, Measurement, Outcome
from harness.model.plan import Plan
from harness.model.vendor_times import VendorTimes
from harness.task import Task
from kernel_mcp.evidence.host_code import case_host_fields, host_fields
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import Build, CandidateRow, SubmissionRow
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.text import timestamp

SCHEMA_VERSION = 1
Document = dict[str, Any]


def timer_fields(device: DeviceInfo) -> Document:
    """Return the fields by which every reply and file says how its times were made."""
    return {"timer": device.timer} | ({"notice": device.traits.notice} if device.traits.notice else {})


def budget_fields(usage: Mapping[str, Usage]) -> Document:
    """Return the use and limit of each budget that has a limit."""
    return {
        name: {"used": round(entry.used, 3), "limit": entry.limit}
        for name, entry in usage.items()
        if entry.limit is not None
    }


def speedup_fields(measurement: Measurement | None) -> Document:
    ratio = measurement and measurement.speedup
    return {
        "speedup": ratio and ratio.value,
        "speedup_low": ratio and ratio.low,
        "speedup_high": ratio and ratio.high,
        "verdict": measurement and measurement.verdict,
    }


def vendor_fields(vendor: VendorTimes | None) -> Document | None:
    if vendor is None:
        return None
    fields: Document = {"name": vendor.name, "status": vendor.status}
    if vendor.status != "measured":
        fields["reason"] = vendor.reason
    if vendor.status in ("measured", "pending"):
        fields["library"] = vendor.library
    return fields


def nvcc_fields(audit: Audit | None) -> Document:
    """Return an audit's `nvcc` field, or nothing if it has none, as an audit by an earlier release has not."""
    found = audit.nvcc if audit else None
    if found is None:
        return {}
    detail = speedup_fields(found.measurement) if found.measurement else {"reason": found.reason}
    return {"nvcc": {"status": found.status, "toolchain": found.toolchain or None, **detail}}


def nvcc_of(result: Document) -> Document | None:
    """Return the winner's `nvcc` field from a summary or from the reply of `finish`, if it has one."""
    found: Document | None = (result["audit"] or {}).get("nvcc")
    return found


def launch_request(plan: Plan | None) -> Document:
    """Return the first launch's shape, with every launch's under `launches`."""
    launches = [
        {
            "kernel": step.kernel,
            "grid": step.grid,
            "block": step.block,
            "shared_memory_bytes": step.shared_bytes,
            "cluster": step.cluster,
        }
        for step in (plan.launches if plan else ())
    ]
    first = (
        launches[0]
        if launches
        else dict.fromkeys(("kernel", "grid", "block", "shared_memory_bytes", "cluster"))
    )
    return {**first, "launches": launches}


def history(record: RunRecord, task: Task) -> list[Document]:
    """Return the contents of history.json. It holds only visible cases, since an agent may read it."""
    lock = record.state.session.lock
    outputs = [buffer.name for buffer in task.cases[0].buffers if buffer.is_written]

    def entry(
        candidate: CandidateRow | None, outcome: Outcome, times: Mapping[int, tuple[float, float]]
    ) -> Document:
        cases = outcome.cases or (task.visible_cases[0].result(None),)
        build = candidate.build if candidate else Build(status="ok")
        measured = (
            {case.case_index: case for case in outcome.measurement.cases} if outcome.measurement else {}
        )
        has_host_code = build.language != "device"
        return {
            "candidate": candidate and candidate.name,
            "kernel_source": candidate and candidate.source,
            "toolchain": build.toolchain,
            "precompiled": build.is_precompiled,
            **({"language": build.language, "confinement": build.confinement} if has_host_code else {}),
            **host_fields(outcome.measurement),
            **({"too_close": why} if (why := outcome.measurement and outcome.measurement.too_close) else {}),
            "status": outcome.status,
            "error": outcome.message or None,
            "case_runs": [
                _case_run(case, outcome, build, outputs, times.get(case.case_index))
                | case_host_fields(measured.get(case.case_index))
                for case in cases
            ],
            **timer_fields(lock.device),
        }

    baseline_times = {index: (ms, 1.0) for index, ms in lock.calibration.baseline_ms.items()}
    baseline = "The starting kernel" if task.initial else "The vendor call"
    entries = [
        {"iteration": 0, "change_summary": baseline, "hypothesis": "", "is_best": True}
        | {"speedup": 1.0, "speedup_low": 1.0, "speedup_high": 1.0, "verdict": "same"}
        | entry(record.candidates.get(0), Outcome(status="ok", cases=lock.calibration.cases), baseline_times)
    ]
    for row in record.state.submissions:
        measurement = row.outcome.measurement
        times = (
            {c.case_index: (c.latency_ms, c.speedup.value) for c in measurement.cases} if measurement else {}
        )
        entries.append(
            _change(row)
            | {
                "submitted_at": timestamp(row.submitted_at),
                "conditions": measurement and measurement.conditions,
            }
            | entry(record.candidates[row.candidate], row.outcome, times)
        )
    return entries


def summary(record: RunRecord, task: Task) -> Document:
    """Return the contents of summary.json."""
    state, session = record.state, record.state.session
    lock, leader, best, vendor = session.lock, state.leader, state.best, state.vendor
    speedup = best.speedup.value if best else 1.0
    latencies = (
        {case.case_index: case.latency_ms for case in best.cases} if best else lock.calibration.baseline_ms
    )
    measured = {case.case_index: case for case in best.cases} if best else {}
    slowdown = lock.calibration.reference_slowdown
    wall_seconds = (session.ended_at or record.last_call_at or session.started_at) - session.started_at
    # Settled charges only, so that the budget agrees with the history even if the server is killed now.
    usage = {name: Usage(u.used - record.in_flight[name], u.limit) for name, u in state.usage.items()}
    usage["wall_minutes"] = Usage(wall_seconds / 60, usage["wall_minutes"].limit)
    return {
        "schema_version": SCHEMA_VERSION,
        "run_id": session.id,
        "task": session.task,
        "agent": session.agent,
        "trial": session.trial,
        "status": run_status(state),
        "termination": session.termination,
        "stop_reason": session.stop_reason,
        "attempt_count": len(state.submissions),
        "best_iteration": leader.iteration if leader else 0,
        "best_geometric_mean_ms": best.latency_ms if best else lock.baseline_ms,
        "speedup_vs_initial": speedup if task.initial else None,
        "speedup_vs_baseline": speedup,
        "speedup_vs_reference": slowdown and speedup * slowdown,
        "speedup_vs_vendor": state.speedup_vs_vendor,
        "vendor": vendor_fields(vendor),
        "speedup_low": best.speedup.low if best else 1.0,
        "speedup_high": best.speedup.high if best else 1.0,
        **_language_fields(record),
        **host_fields(best),
        **timer_fields(lock.device),
        "cache": task.cache,
        **({"domain": task.domain_fields} if task.domain else {}),
        "candidate_changes": [_change(row) for row in state.submissions],
        "cases": [
            {
                "case_index": case.index,
                "purpose": case.purpose,
                "size_summary": case.size_summary,
                "latency_ms": latencies.get(case.index),
                "vendor_ms": vendor.case_ms.get(case.index) if vendor else None,
                **case_host_fields(measured.get(case.index)),
            }
            for case in task.visible_cases
        ],
        "audit": audit_fields(state),
        "budget": budget_fields(usage),
        "grants": record.grants,
        "warnings": list(lock.calibration.warnings),
        "device": device(lock),
        "hashes": {
            "task": lock.task_hash,
            "files": lock.file_hashes,
            "best": record.best and record.best.source_hash,
        },
        # A run of an earlier release has neither, and its summary stays as it was written.
        **{name: session.config[name] for name in ("reference", "continued_from") if name in session.config},
        "trust": session.config["trust"],
        "cost": {
            "device_seconds": usage["device_seconds"].used,
            "wall_seconds": wall_seconds,
            "calls": record.call_count,
            "server_faults": record.server_faults,
            **{f"model_{name}": value for name, value in record.notes.get("model_usage", {}).items()},
        },
    }


def _language_fields(record: RunRecord) -> Document:
    session = record.state.session
    if (
        "languages" not in session.config
    ):  # A run of an earlier release, whose summary stays as it was written.
        return {}
    return {
        "best_file": record.best_file,
        "language": record.best and record.best.build.language,
        "languages": list(session.languages),
        "unconfined": session.is_unconfined,
    }


def heatmap_digest(state: SessionState) -> str:
    """Return a hash that changes whenever the heatmap would."""
    leader, rejected = state.leader, [row.is_disqualified for row in state.submissions]
    return hashlib.sha256(
        json.dumps([rejected, leader and leader.iteration, audit_fields(state)]).encode()
    ).hexdigest()


def run_status(state: SessionState) -> str:
    if state.session.state != "closed":
        return "running"
    return "failed" if state.session.termination == "error" else "complete"


def audit_fields(state: SessionState) -> Document | None:
    """Return a closed session's audit results, without the details, which may describe a holdout."""
    if state.session.state != "closed":
        return None
    leader = state.leader

    def checks(row: SubmissionRow | None) -> dict[str, str]:
        return {
            check.name: check.result for check in (row.audit if row and row.audit else Audit.of([])).checks
        }

    def sanitizer(row: SubmissionRow | None) -> Document:
        audit = row.audit if row and row.audit else Audit.of([])
        return {k: v for k, v in {"sanitizer": audit.sanitizer, "caveats": audit.caveats}.items() if v}

    return {
        "status": "passed" if leader else "error" if state.session.termination == "error" else "no_winner",
        "iteration": leader and leader.iteration,
        "checks": checks(leader),
        **sanitizer(leader),
        **nvcc_fields(leader.audit if leader else None),
        "rejected_leaders": [
            {
                "iteration": row.iteration,
                "candidate": f"c{row.candidate}",
                "checks": checks(row),
                **sanitizer(row),
            }
            for row in state.submissions
            if row.is_disqualified
        ],
    }


def config(state: SessionState) -> Document:
    """Return the contents of config.json."""
    session = state.session
    times = {"started_at": timestamp(session.started_at), "ended_at": timestamp(session.ended_at)}
    return {"schema_version": SCHEMA_VERSION, **session.config, **times, **timer_fields(session.lock.device)}


def device(lock: LockedTask) -> Document:
    """Return the contents of device.json."""
    return {**lock.device.model_dump(mode="json"), "toolchain": lock.toolchain, **timer_fields(lock.device)}


def _change(row: SubmissionRow) -> Document:
    return {
        "iteration": row.iteration,
        "candidate": f"c{row.candidate}",
        "change_summary": row.summary,
        "hypothesis": row.hypothesis,
        "status": row.outcome.status,
        "is_best": row.is_best,
        **speedup_fields(row.outcome.measurement),
    }


def _case_run(
    case: CaseResult,
    outcome: Outcome,
    build: Build,
    outputs: list[str],
    time: tuple[float, float] | None,
) -> Document:
    failure = case.failure
    if build.status != "ok":
        stage = "compile"
    elif not outcome.cases or (failure and failure.status != "wrong_result"):
        stage = "run"
    else:
        stage = "compare" if failure else "complete"
    ran = stage in ("compare", "complete")
    counts = {mismatch.buffer: mismatch.count for mismatch in failure.mismatches} if failure else {}
    is_withheld = failure is not None and not counts  # Of unseen values only pass or fail is known.
    return {
        "case_index": case.case_index,
        "purpose": case.purpose,
        "size_summary": case.size_summary,
        "request": launch_request(case.plan),
        "harness_result": {
            "ok": ran,
            "stage": stage,
            "error": None if stage == "complete" else failure.message if failure else outcome.message,
            "latency_ms": time and time[0],
            "compiler_log": build.log,
        },
        "comparison_result": [
            {
                "output_index": index,
                "ok": not is_withheld and name not in counts,
                "mismatch_count": None if is_withheld else counts.get(name, 0),
            }
            for index, name in enumerate(outputs if ran else ())
        ],
        "validation_ok": stage == "complete",
        "speedup": time and time[1],
    }


def report_digest(record: RunRecord) -> str:
    """Return a hash that changes whenever the report must be drawn again.

    An open session's running costs wait for its next submission.
    """
    session = record.state.session
    facts = [heatmap_digest(record.state), session.state, session.config["trust"], record.notes]
    facts += [record.grants, record.call_count if session.state == "closed" else None]
    facts += ["unconfined"] * session.is_unconfined
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
