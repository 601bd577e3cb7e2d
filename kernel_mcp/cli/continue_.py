"""`kernel-mcp continue`."""

from pathlib import Path

import click

from budgets.limits import resolve_limits
from harness.model.artifact import Language
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run, read_kernel, recorded_settings
from kernel_mcp.cli.options import (
    budget_options,
    json_option,
    languages_option,
    ray_option,
    results_option,
    unconfined_option,
)
from kernel_mcp.cli.runs import describe_run
from kernel_mcp.identity import check_agent
from kernel_mcp.session.continuing import continue_run
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import DEVICE_ONLY


@click.command("continue")
@click.argument("run")
@click.option(
    "--from",
    "edited",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Your own edit of its best.cu or best.py.",
)
@click.option("--agent", metavar="NAME", help="Whose session it is.  [default: the run's]")
@click.option("--device", metavar="cuda:N|sim", help="[default: the run's]")
@ray_option
@languages_option("the run's")
@unconfined_option
@budget_options
@results_option
@json_option
def continue_(
    run: str,
    edited: Path | None,
    agent: str | None,
    device: str | None,
    ray: str | None,
    languages: tuple[Language, ...] | None,
    unconfined: bool,
    max_iterations: int | None,
    limits: tuple[str, ...],
    budget: str | None,
    results: Path,
    as_json: bool,
) -> None:
    """Open a new session that starts from a run's best kernel.

    The agent's next start_session resumes it. A running server needs no restart.
    """
    store, row = find_run(run, results)
    check_agent(agent := agent or row.agent)
    allowed = resolve_limits(budget, limits, max_iterations, base=row.config["settings"]["limits"])
    offered = languages or tuple(row.config["settings"].get("languages", DEVICE_ONLY))
    settings = recorded_settings(
        store, row, device, ray, agent=agent, limits=allowed, languages=offered, unconfined=unconfined
    )
    with SessionManager(settings) as manager:
        session = continue_run(manager, row.id, read_kernel(edited) if edited else None)
        manager.publisher.now(session)
    summary = describe_run(store, session)
    if as_json:
        output.print_json(summary)
        return
    time = f"{output.duration(summary['best_geometric_mean_ms'])} (timer: {summary['timer']})"
    output.say(f"{session} is open, with {edited or f'the best of {row.id}'} as the kernel to beat: {time}.")
    output.say(f'Tell {agent} to "optimise {row.task}". Its next start_session resumes this one.')
