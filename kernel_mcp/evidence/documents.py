"""history.json, summary.json, config.json and device.json, as plain data derived from the record."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from budgets.ledger import Account, Usage
from harness.audit import Audit
from harness.device import DeviceInfo
from harness.lock import Lock
from harness.outcome import CaseResult, Measurement, Outcome
from harness.plan import Plan
from harness.select import SIMULATOR_NOTICE
from harness.task import Task
from harness.vendor import VendorTimes
from kernel_mcp.evidence.records import (
    Build,
    CandidateRow,
    Story,
    SubmissionRow,
    find_candidate,
    read_notes,
    read_story,
)

if TYPE_CHECKING:
    from sqlite_utils import Database

SCHEMA_VERSION = 1
Document = dict[str, Any]


@dataclass(frozen=True)
class Dossier:
    """All that a run's documents are made from."""

    story: Story
    candidates: dict[int, CandidateRow]
    """The starting kernel, if there is one, and those submitted."""
    notes: dict[str, Document]
    grants: list[Document]
    server_faults: int
    in_flight: Counter[str]
    """How much of each limit is reserved and not yet settled."""
    call_count: int
    last_call_at: float | None

    @classmethod
    def read(cls, db: Database, session: str) -> Dossier:
        story = read_story(db, session)
        numbers = {0, *(row.candidate for row in story.submissions)}
        grants = [
            {
                "at": timestamp(row["at"]),
                "name": row["name"],
                "amount": row["amount"],
                "reopened": bool(row["reopened"]),
            }
            for row in db.query("select * from grants where session = ? order by rowid", [session])
        ]
        calls = db.execute("select count(*), max(at) from calls where session = ?", [session]).fetchone()
        candidates = {n: row for n in numbers if (row := find_candidate(db, session, "number", n))}
        account = Account(db.conn, session)
        in_flight = Counter[str]()
        for reservation in account.reservations():
            in_flight[reservation.name] += reservation.amount
        return cls(story, candidates, read_notes(db, session), grants, account.faults(), in_flight, *calls)

    @property
    def best(self) -> CandidateRow | None:
        """None until something beats a baseline that is the vendor call."""
        leader = self.story.leader
        return self.candidates.get(leader.candidate if leader else 0)

    @property
    def best_source(self) -> str | None:
        return self.best.source if self.best else None


def timestamp(seconds: float | None) -> str | None:
    return (
        None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    )


def timer_fields(device: DeviceInfo) -> Document:
    """What every reply and file says of how its figures were made."""
    return {"timer": device.timer} | ({"notice": SIMULATOR_NOTICE} if device.kind == "sim" else {})


def budget_fields(usage: Mapping[str, Usage]) -> Document:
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
    detail = {"library": vendor.library} if vendor.speedup else {"reason": vendor.reason}
    return {"name": vendor.name, "status": vendor.status, **detail}


def launch_request(plan: Plan | None) -> Document:
    """The first launch's shape, and then every launch's."""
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


def history(dossier: Dossier, task: Task) -> list[Document]:
    """Visible cases only: an agent may read this."""
    lock = dossier.story.session.lock
    outputs = [buffer.name for buffer in task.cases[0].buffers if buffer.is_written]

    def entry(
        candidate: CandidateRow | None, outcome: Outcome, times: Mapping[int, tuple[float, float]]
    ) -> Document:
        cases = outcome.cases or (CaseResult.of(task.visible_cases[0], None),)
        build = candidate.build if candidate else Build(status="ok")
        return {
            "candidate": candidate and candidate.name,
            "kernel_source": candidate and candidate.source,
            "toolchain": build.toolchain,
            "precompiled": build.is_precompiled,
            "status": outcome.status,
            "error": outcome.message or None,
            "case_runs": [
                _case_run(case, outcome, build, outputs, times.get(case.case_index)) for case in cases
            ],
            **timer_fields(lock.device),
        }

    baseline_times = {index: (ms, 1.0) for index, ms in lock.calibration.baseline_ms.items()}
    baseline = "The starting kernel" if task.initial else "The vendor call"
    entries = [
        {"iteration": 0, "change_summary": baseline, "hypothesis": "", "is_best": True}
        | {"speedup": 1.0, "speedup_low": 1.0, "speedup_high": 1.0, "verdict": "same"}
        | entry(dossier.candidates.get(0), Outcome(status="ok", cases=lock.calibration.cases), baseline_times)
    ]
    for row in dossier.story.submissions:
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
            | entry(dossier.candidates[row.candidate], row.outcome, times)
        )
    return entries


def summary(dossier: Dossier, task: Task) -> Document:
    story, session = dossier.story, dossier.story.session
    lock, leader, best, vendor = session.lock, story.leader, story.best, story.vendor
    speedup = best.speedup.value if best else 1.0
    latencies = (
        {case.case_index: case.latency_ms for case in best.cases} if best else lock.calibration.baseline_ms
    )
    slowdown = lock.calibration.reference_slowdown
    wall_seconds = (session.ended_at or dossier.last_call_at or session.started_at) - session.started_at
    # Settled charges only, so that the budget agrees with the history even if the server is killed now.
    usage = {name: Usage(u.used - dossier.in_flight[name], u.limit) for name, u in story.usage.items()}
    usage["wall_minutes"] = Usage(wall_seconds / 60, usage["wall_minutes"].limit)
    return {
        "schema_version": SCHEMA_VERSION,
        "run_id": session.id,
        "task": session.task,
        "agent": session.agent,
        "trial": session.trial,
        "status": run_status(story),
        "termination": session.termination,
        "stop_reason": session.stop_reason,
        "attempt_count": len(story.submissions),
        "best_iteration": leader.iteration if leader else 0,
        "best_geometric_mean_ms": best.latency_ms if best else lock.baseline_ms,
        "speedup_vs_initial": speedup if task.initial else None,
        "speedup_vs_baseline": speedup,
        "speedup_vs_reference": slowdown and speedup * slowdown,
        "speedup_vs_vendor": story.speedup_vs_vendor,
        "vendor": vendor_fields(vendor),
        "speedup_low": best.speedup.low if best else 1.0,
        "speedup_high": best.speedup.high if best else 1.0,
        **timer_fields(lock.device),
        "cache": task.cache,
        "candidate_changes": [_change(row) for row in story.submissions],
        "cases": [
            {
                "case_index": case.index,
                "purpose": case.purpose,
                "size_summary": case.size_summary,
                "latency_ms": latencies.get(case.index),
                "vendor_ms": vendor.case_ms.get(case.index) if vendor else None,
            }
            for case in task.visible_cases
        ],
        "audit": audit_fields(story),
        "budget": budget_fields(usage),
        "grants": dossier.grants,
        "warnings": list(lock.calibration.warnings),
        "device": device(lock),
        "hashes": {
            "task": lock.task_hash,
            "files": lock.file_hashes,
            "best": dossier.best and dossier.best.source_hash,
        },
        # A run of an earlier release has neither, and its summary stays as it was written.
        **{name: session.config[name] for name in ("reference", "continued_from") if name in session.config},
        "trust": session.config["trust"],
        "cost": {
            "device_seconds": usage["device_seconds"].used,
            "wall_seconds": wall_seconds,
            "calls": dossier.call_count,
            "server_faults": dossier.server_faults,
            **{f"model_{name}": value for name, value in dossier.notes.get("model_usage", {}).items()},
        },
    }


def heatmap_digest(story: Story) -> str:
    """Changes whenever the heatmap would."""
    leader, rejected = story.leader, [row.is_disqualified for row in story.submissions]
    return hashlib.sha256(
        json.dumps([rejected, leader and leader.iteration, audit_fields(story)]).encode()
    ).hexdigest()


def run_status(story: Story) -> str:
    if story.session.state != "closed":
        return "running"
    return "failed" if story.session.termination == "error" else "complete"


def audit_fields(story: Story) -> Document | None:
    """Results without details, which may describe a holdout."""
    if story.session.state != "closed":
        return None
    leader = story.leader

    def checks(row: SubmissionRow | None) -> dict[str, str]:
        return {
            check.name: check.result for check in (row.audit if row and row.audit else Audit.of([])).checks
        }

    return {
        "status": "passed" if leader else "error" if story.session.termination == "error" else "no_winner",
        "iteration": leader and leader.iteration,
        "checks": checks(leader),
        "rejected_leaders": [
            {"iteration": row.iteration, "candidate": f"c{row.candidate}", "checks": checks(row)}
            for row in story.submissions
            if row.is_disqualified
        ],
    }


def config(story: Story) -> Document:
    session = story.session
    times = {"started_at": timestamp(session.started_at), "ended_at": timestamp(session.ended_at)}
    return {"schema_version": SCHEMA_VERSION, **session.config, **times, **timer_fields(session.lock.device)}


def device(lock: Lock) -> Document:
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
