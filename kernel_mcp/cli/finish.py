"""`kernel-mcp finish`."""

from pathlib import Path

import click

from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run, recorded_settings
from kernel_mcp.cli.options import json_option, ray_option, results_option, unconfined_option
from kernel_mcp.cli.runs import describe_run, show_run
from kernel_mcp.identity import Identity
from kernel_mcp.session.account import SessionAccount
from kernel_mcp.session.grants import retry_failed_audit
from kernel_mcp.session.manager import SessionManager


@click.command("finish")
@click.argument("run")
@click.option("--reason", default="the operator finished it", metavar="TEXT", help="For the record.")
@click.option("--device", metavar="cuda:N", help="A GPU of the same model.  [default: the session's]")
@ray_option
@unconfined_option
@results_option
@json_option
def finish(
    run: str, reason: str, device: str | None, ray: str | None, unconfined: bool, results: Path, as_json: bool
) -> None:
    """Audit and close a session that its agent left open."""
    store, row = find_run(run, results)
    with SessionManager(recorded_settings(store, row, device, ray, unconfined=unconfined)) as manager:
        retry_failed_audit(SessionAccount(store, row.id))
        manager.session(Identity(row.agent), row.id).finish(reason.encode(errors="replace").decode())
    summary = describe_run(store, row.id)
    output.print_json(summary) if as_json else show_run(summary)
    raise SystemExit(0 if summary["status"] == "complete" else 1)
