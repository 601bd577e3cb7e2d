"""`kernel-mcp demo`: a whole session through the real server, with recorded attempts in place of a model."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import click
from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from kernel_mcp.catalog import EXAMPLES
from kernel_mcp.cli import output
from kernel_mcp.cli.options import choose_device, device_option, json_option, results_option
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import nvcc_of
from kernel_mcp.evidence.remarks import nvcc_remark
from kernel_mcp.paths import writable_folder
from kernel_mcp.server.client import connect
from kernel_mcp.session.grants import open_next_trial
from kernel_mcp.store.database import ResultsStore

TASK = EXAMPLES / "matmul_f32"
AGENT = "demo"
Reply = dict[str, Any]


@click.command("demo")
@results_option
@device_option
@json_option
def demo(results: Path, device: str, as_json: bool) -> None:
    """Run a whole session, with recorded attempts.

    Starts the real server, and submits seven model-written matmul_f32 kernels through a real MCP client.
    """
    device = choose_device(device)
    store = ResultsStore(writable_folder(results))
    open_next_trial(store, AGENT, TASK.name)
    store.close()
    if as_json:
        output.print_json(anyio.run(_play, store.folder, device, lambda record, doing: None))
        return

    output.say(
        f"Optimising {TASK.name} with recorded attempts: no model is called, but every verdict is made now.\n"
    )
    with Live(console=output.console()) as live:

        def show(record: Reply, doing: str) -> None:
            live.update(Group(_table(record), Spinner("dots", doing)) if doing else _table(record))

        record = anyio.run(_play, store.folder, device, show)
    _conclude(record)


def recorded_attempts(task: Path) -> list[dict[str, str]]:
    """Return a task's recorded attempts, each with its `file`, `summary`, `hypothesis` and `source`."""
    listed = tomllib.loads((task / "attempts/attempts.toml").read_text(encoding="utf-8"))["attempts"]
    return [
        attempt | {"source": (task / "attempts" / attempt["file"]).read_text(encoding="utf-8")}
        for attempt in listed
    ]


async def _play(results: Path, device: str, show: Callable[[Reply, str], None]) -> Reply:
    record: Reply = {"recorded_attempts": True, "submissions": [], "skipped": []}
    show(record, "Starting the server, and locking the task")
    async with connect(TASK, "--results", results, "--device", device, "--agent", AGENT) as agent:
        brief = await agent.call("start_session")
        session = brief["session"]
        record |= {
            name: brief[name] for name in ("session", "device", "timer", "notice", "cases") if name in brief
        }
        attempts = recorded_attempts(TASK)
        for attempt in attempts:
            show(
                record, f"Submitting {attempt['file']}{', then the audit' if attempt is attempts[-1] else ''}"
            )
            compiled = await agent.call("compile", session=session, source=attempt["source"])
            if compiled["status"] == "compile_error":  # As on a GPU that is too old for it.
                reason = compiled["diagnostics"][0]["message"]
                record["skipped"].append({"file": attempt["file"], "reason": reason})
                continue
            notes = {name: attempt[name] for name in ("summary", "hypothesis")}
            reply: Reply = {"status": "unstable"}
            while reply["status"] == "unstable":  # It is refunded only a few times, so this ends.
                reply = await agent.call("submit", session=session, candidate=compiled["candidate"], **notes)
            record["submissions"].append(reply | notes)
        record["eighth_submission"] = None
        try:
            if not record["skipped"]:
                await agent.call("submit", session=session, candidate="c0")
        except Refusal as refusal:
            record["eighth_submission"] = str(refusal)
        record["final"] = await agent.call("finish", session=session)
        # The vendor call's times may have come after the first brief.
        brief = await agent.read_json(f"kernel://sessions/{session}/brief")
        record |= {name: brief[name] for name in ("cases", "vendor")}
        show(record, "Drawing the heatmap")
        await agent.client.read_resource(f"kernel://sessions/{session}/heatmap.png")
    show(record, "")
    return record


def _table(record: Reply) -> Table:
    scored = [case for case in record.get("cases", ()) if "baseline_ms" in case]
    rows: list[list[object]] = []
    if scored:
        rows.append(
            [
                0,
                "The starting kernel",
                *(output.duration(c["baseline_ms"]) for c in scored),
                "1.00×",
                "baseline",
            ]
        )
    for reply in record["submissions"]:
        if reply["status"] == "ok":
            result = Text("new leader", "green") if reply["is_best"] else Text("correct, no lead")
            figures = [
                *(output.duration(case["latency_ms"]) for case in reply["cases"]),
                f"{reply['speedup']:.2f}×",
            ]
        else:
            result, figures = Text(reply["status"], "red"), [""] * (len(scored) + 1)
        rows.append([reply.get("iteration", ""), reply["summary"], *figures, result])
    sizes = ("×".join(map(str, case["scalars"].values())) for case in scored)
    return output.table(["#", "Recorded attempt", *sizes, "Speed-up", "Verdict"], rows)


def _conclude(record: Reply) -> None:
    final = record["final"]
    leader = final["leader"]
    output.say()
    for reply in record["submissions"]:
        if reply["status"] != "ok":
            output.say(f"{reply['candidate']} was rejected. {reply['error']}\n")
    for skipped in record["skipped"]:
        output.say(f"{skipped['file']} was left out. {skipped['reason']}")
    if refusal := record["eighth_submission"]:
        output.say(f"An eighth submission was refused: {refusal.partition('. ')[0]}.")
    if leader["iteration"]:
        gain = output.speedup(leader["speedup"], leader["speedup_low"], leader["speedup_high"])
        output.say(f"Winner after the audit: attempt {leader['iteration']}, {gain} the starting kernel.")
    else:
        output.say("No attempt passed the audit as faster than the starting kernel.")
    output.say_vendor(record["vendor"], leader.get("speedup_vs_vendor"))
    if (nvcc := nvcc_of(final)) and nvcc["status"] == "measured":
        output.say(nvcc_remark(nvcc))
    output.say(
        f"Device: {record['device']['name']}, timer: {record['timer']}. {record.get('notice', '')}".strip()
    )
    output.say(f"Evidence: {final['evidence']} (best.cu, history.json, summary.json, heatmap.png)")
