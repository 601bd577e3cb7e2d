"""`kernel-mcp runs`."""

from pathlib import Path

import click

from harness.task.store import load_locked_task
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run
from kernel_mcp.cli.options import json_option, results_option
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.documents import Document
from kernel_mcp.evidence.host_code import host_remarks
from kernel_mcp.evidence.remarks import fails_to_beat_nvcc, nvcc_remark
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.reading import open_for_reading
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.sessions import list_sessions

_LISTED = (
    "run_id",
    "task",
    "agent",
    "trial",
    "status",
    "attempt_count",
    "best_iteration",
    "speedup_vs_baseline",
)


@click.command("runs")
@click.argument("run", required=False)
@results_option
@json_option
def runs(run: str | None, results: Path, as_json: bool) -> None:
    """List sessions, or show one.

    One RUN is shown with its audit's details, which may describe a holdout: they are not for the agent.
    """
    if run:
        store, row = find_run(run, results, to_read=True)
        summary = describe_run(store, row.id)
        output.print_json(summary) if as_json else show_run(summary)
        return
    store = open_for_reading(results)
    with store.read() as db:
        sessions = [row.id for row in list_sessions(db)]
    summaries = [describe_run(store, session) for session in sessions]
    if as_json:
        output.print_json(
            [
                {name: s[name] for name in (*_LISTED, "timer", "notice", "budget") if name in s}
                | ({"nvcc": nvcc} if (nvcc := documents.nvcc_of(s)) else {})
                for s in summaries
            ]
        )
        return
    rows = [
        [
            *(s[name] for name in _LISTED[:5]),
            "{used}/{limit}".format(**s["budget"]["submissions"]),
            f"{s['speedup_vs_baseline']:.2f}×",
            s["timer"],
        ]
        for s in summaries
    ]
    output.console().print(
        output.table(["Run", "Task", "Agent", "Trial", "Status", "Submitted", "Speed-up", "Timer"], rows)
    )
    for summary in summaries:
        if (nvcc := documents.nvcc_of(summary)) and fails_to_beat_nvcc(nvcc):
            output.say(f"{summary['run_id']}: {nvcc_remark(nvcc)}")
    for notice in {s["notice"] for s in summaries if "notice" in s}:
        output.say(f"Timer model: {notice}")


def describe_run(results: ResultsStore, session: str) -> Document:
    """summary.json as it is now, with `audit_details`."""
    with results.read() as db:
        record = RunRecord.read(db, session)
    details = [
        {"iteration": row.iteration, "check": check.name, "result": check.result, "detail": check.detail}
        for row in record.state.submissions
        for check in (row.audit.checks if row.audit else ())
    ]
    return documents.summary(record, load_locked_task(results.store, record.state.session.lock)) | {
        "audit_details": details
    }


def show_run(summary: Document) -> None:
    output.say("{run_id}: {task} by {agent}, trial {trial}, {status}".format(**summary))
    if summary["stop_reason"]:
        output.say(f"Stopped: {output.one_line(summary['stop_reason'])}")
    changes = [
        [
            c["iteration"],
            c["candidate"],
            c["status"],
            f"{c['speedup']:.2f}×" if c["speedup"] else "",
            output.one_line(c["change_summary"]),
        ]
        for c in summary["candidate_changes"]
    ]
    if changes:
        output.console().print(output.table(["#", "Candidate", "Status", "Speed-up", "Change"], changes))
    if summary["audit_details"]:
        rows = [list(detail.values()) for detail in summary["audit_details"]]
        output.console().print(output.table(["#", "Audit", "Result", "Detail"], rows))
    gain = output.speedup(summary["speedup_vs_baseline"], summary["speedup_low"], summary["speedup_high"])
    output.say(f"Best: iteration {summary['best_iteration']}, {gain}; timer: {summary['timer']}")
    output.say_vendor(summary["vendor"], summary["speedup_vs_vendor"])
    if nvcc := documents.nvcc_of(summary):
        output.say(nvcc_remark(nvcc))
    if not summary.get("reference", {}).get("independent", True):
        output.say("An agent wrote this task's reference, so it is not independent.")
    for remark in (*host_remarks(summary), summary.get("notice"), *summary["warnings"]):
        if remark:
            output.say(remark)
