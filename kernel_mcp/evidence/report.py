"""What report.html says, as plain data. Like every file of a run, it holds nothing of a holdout."""

import dataclasses
import hashlib
import json

from harness.profile.ceilings import roofline
from harness.task import Task
from harness.task.reach import hidden
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.decision import Decision, Terms, decide
from kernel_mcp.evidence.documents import Document, Dossier

_SAVED_BY = "saved_by"


def terms_of(dossier: Dossier) -> Terms:
    """What the user gave, over what the agent's client reported."""
    reported = dossier.notes.get("model_usage", {})
    usage = {"model_cost": reported.get("cost"), "model_tokens": reported.get("tokens")}
    given = dict(dossier.notes.get("terms", {}))
    if given.pop(_SAVED_BY, None) != _leader_hash(dossier):
        given.pop("saved_ms", None)
    return Terms(**usage | given)


def note_of_terms(dossier: Dossier, given: Document) -> Document:
    """A saving was measured on one kernel, and says nothing of a later winner."""
    return given | ({_SAVED_BY: _leader_hash(dossier)} if "saved_ms" in given else {})


def _leader_hash(dossier: Dossier) -> str | None:
    return dossier.best.source_hash if dossier.best else None


def decision_of(dossier: Dossier, task: Task) -> Decision:
    return decide(documents.summary(dossier, task), terms_of(dossier), hidden(task))


def report_digest(dossier: Dossier) -> str:
    """Changes whenever the report must. An open session's running costs wait for its next submission."""
    session = dossier.story.session
    facts = [documents.heatmap_digest(dossier.story), session.state, session.config["trust"], dossier.notes]
    facts += [dossier.grants, dossier.call_count if session.state == "closed" else None]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def report_data(dossier: Dossier, task: Task) -> Document:
    story = dossier.story
    return {
        "summary": documents.summary(dossier, task),
        "history": documents.history(dossier, task),
        "config": documents.config(story),
        "description": task.description,
        "signature": task.signature,
        "baseline": "the starting kernel" if task.initial else "the vendor call",
        "tolerances": {b.name: (b.atol, b.rtol) for b in task.performance_cases[0].buffers if b.is_written},
        "terms": terms_of(dossier).model_dump(),
        "decision": dataclasses.asdict(decision_of(dossier, task)),
        "cases": _cases(dossier, task),
    }


def _cases(dossier: Dossier, task: Task) -> list[Document]:
    story, found = dossier.story, dossier.story.session.lock.calibration
    measured = {case.case_index: case for case in story.best.cases} if story.best else {}
    best = dossier.candidates.get(story.leader.candidate if story.leader else 0)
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
                "vendor_ms": story.vendor.case_ms.get(case.index) if story.vendor else None,
                "roofline": roof.model_dump() if roof else None,
            }
        )
    return rows
