"""What report.html says, as plain data. Like every file of a run, it holds nothing of a holdout."""

import dataclasses
from pathlib import Path

from harness.referee import roofline
from harness.task import Task
from harness.task.coverage import good_for, hidden
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.documents import Document
from kernel_mcp.evidence.host_code import UNCONFINED, host_fields, host_remarks
from kernel_mcp.evidence.patch import Patch
from kernel_mcp.evidence.remarks import fails_to_beat_nvcc, margin_remark
from kernel_mcp.report.decision import Decision, Terms, decide
from kernel_mcp.store.run_record import RunRecord

_SAVED_BY = "saved_by"


def terms_of(record: RunRecord) -> Terms:
    """Return the run's terms: what the user gave, or else what the agent's client reported."""
    reported = record.notes.get("model_usage", {})
    usage = {"model_cost": reported.get("cost"), "model_tokens": reported.get("tokens")}
    given = dict(record.notes.get("terms", {}))
    if given.pop(_SAVED_BY, None) != _leader_hash(record):
        given.pop("saved_ms", None)
    return Terms(**usage | given)


def note_of_terms(record: RunRecord, given: Document) -> Document:
    """Return the given terms as a note to store, tying any saving to the present leader.

    A saving was measured on one kernel, and says nothing of a later winner.
    """
    return given | ({_SAVED_BY: _leader_hash(record)} if "saved_ms" in given else {})


def _leader_hash(record: RunRecord) -> str | None:
    return record.best.source_hash if record.best else None


def decision_of(record: RunRecord, task: Task, results: Path | None = None) -> Decision:
    return decide(documents.summary(record, task), terms_of(record), hidden(task), results)


def report_data(record: RunRecord, task: Task) -> Document:
    """Return the data that the report's template shows."""
    state, summary = record.state, documents.summary(record, task)
    remarks = {row.iteration: margin_remark(row.outcome.measurement) for row in state.submissions}
    return {
        "summary": summary,
        "history": documents.history(record, task),
        "config": documents.config(state),
        "description": task.description,
        "good_for": good_for(task),
        "fails_to_beat_nvcc": fails_to_beat_nvcc(documents.nvcc_of(summary)),
        "too_close": [[iteration, remark] for iteration, remark in remarks.items() if remark],
        "unconfined": UNCONFINED if state.session.is_unconfined else None,
        "host_remarks": host_remarks(host_fields(state.best)),
        "static_inputs": [buffer.name for buffer in task.performance_cases[0].buffers if buffer.static],
        "signature": task.signature,
        "baseline": "the starting kernel" if task.initial else "the vendor call",
        "tolerances": {b.name: (b.atol, b.rtol) for b in task.performance_cases[0].buffers if b.is_written},
        "terms": terms_of(record).model_dump(),
        "decision": dataclasses.asdict(decision_of(record, task)),
        "cases": _cases(record, task),
        "own_file": task.origin and task.origin["file"],
        "patch": dataclasses.asdict(patch) if (patch := Patch.of(record)) else None,
    }


def _cases(record: RunRecord, task: Task) -> list[Document]:
    state, found = record.state, record.state.session.lock.calibration
    measured = {case.case_index: case for case in state.best.cases} if state.best else {}
    best = record.candidates.get(state.leader.candidate if state.leader else 0)
    uses_tensor_cores = bool(best and best.build.uses_tensor_cores)
    rows = []
    for case in task.performance_cases:
        time = measured.get(case.index)
        latency_ms = time.latency_ms if time else found.baseline_ms[case.index]
        roof = roofline(found.ceilings, case, uses_tensor_cores, latency_ms * 1e6) if found.ceilings else None
        rows.append(
            {
                "size": case.size_summary,
                "baseline_ms": time.baseline_ms if time else latency_ms,
                "latency_ms": latency_ms,
                "speedup": time.speedup.model_dump() if time else None,
                "vendor_ms": state.vendor.case_ms.get(case.index) if state.vendor else None,
                "roofline": roof.model_dump() if roof else None,
            }
        )
    return rows
