"""`kernel-mcp replay`."""

from pathlib import Path

import click

from harness.model.outcome import Outcome
from harness.referee import Referee
from harness.task import load_task
from harness.task.replay_request import ReplayRequest
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import read_kernel
from kernel_mcp.cli.options import (
    artifacts_option,
    choose_device,
    device_option,
    json_option,
    unconfined_option,
)
from kernel_mcp.evidence.documents import Document, timer_fields


@click.command("replay")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="best-case-N.json..."
)
@device_option
@artifacts_option
@unconfined_option
@json_option
def replay(
    files: tuple[Path, ...], device: str, artifacts: Path | None, unconfined: bool, as_json: bool
) -> None:
    """Run a saved request again: check it, and time it."""
    requests = [(file, ReplayRequest.read(file)) for file in files]
    reports = []
    with Referee.temporary(choose_device(device), artifacts, unconfined=unconfined) as referee:
        for file, request in requests:
            report = {
                "file": str(file),
                **_replay(referee, request, file.resolve().parent),
                **timer_fields(referee.device),
            }
            reports.append(report)
            if not as_json:
                result = (
                    report["error"] or f"{output.duration(report['latency_ms'])}, timer: {report['timer']}"
                )
                output.say(f"{file}: {report['status']}. {result}")
    if as_json:
        output.print_json(reports[0] if len(reports) == 1 else reports)
    raise SystemExit(0 if all(report["status"] == "ok" for report in reports) else 1)


def _replay(referee: Referee, request: ReplayRequest, folder: Path) -> Document:
    task = load_task(folder / request.task) if request.task else None
    include_dirs, signature = (task.include_dirs, task.signature) if task else ((), None)
    compiled = referee.compile_for(request, read_kernel(folder / request.source), include_dirs, signature)
    if compiled.artifact is None:
        outcome = Outcome.of_failed_build(compiled.status, compiled.diagnostics)
        return {"status": outcome.status, "error": outcome.message, "latency_ms": None}
    replayed = referee.replay(request, folder, compiled.artifact)
    failure = replayed.failure
    return {
        "status": failure.status if failure else "ok",
        "error": failure and failure.message,
        "latency_ms": replayed.latency_ms,
    }
