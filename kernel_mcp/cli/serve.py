"""`kernel-mcp serve`."""

import gc
from pathlib import Path

import click

from budgets.limits import PRESETS, resolve_limits
from harness.errors import TaskError
from harness.select import resolve_device
from harness.task import load_task
from kernel_mcp.catalog import example_names, find_task, task_path
from kernel_mcp.cli.options import artifacts_option, check_agent, choose_device, device_option, results_option
from kernel_mcp.errors import Refusal
from kernel_mcp.footprint import share_one_heap
from kernel_mcp.paths import writable_folder
from kernel_mcp.settings import DATABASE_NAME, DEFAULT_AGENT, Settings


@click.command("serve")
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@results_option
@device_option
@click.option(
    "--agent", default=DEFAULT_AGENT, show_default=True, metavar="NAME", help="Whose budget is spent."
)
@click.option(
    "--max-iterations", type=int, metavar="N", help="Submissions for each new session.  [default: 7]"
)
@click.option("--limit", "limits", multiple=True, metavar="NAME=N", help="Set one limit, such as time=5.")
@click.option("--budget", metavar="FILE|PRESET", help=f"A TOML file of limits, or: {', '.join(PRESETS)}.")
@artifacts_option
def serve(
    tasks: tuple[str, ...],
    results: Path,
    device: str,
    agent: str,
    max_iterations: int | None,
    limits: tuple[str, ...],
    budget: str | None,
    artifacts: Path | None,
) -> None:
    """Serve tasks to an MCP client over stdio.

    A TASK is a folder or an example's name. With none, the examples are served.
    """
    check_agent(agent)
    results = writable_folder(results)
    settings = Settings(
        results=results,
        tasks=_task_folders(tasks or tuple(example_names()), results, agent),
        agent=agent,
        artifacts=artifacts,
        limits=resolve_limits(budget, limits, max_iterations),
        device=choose_device(device) if device == "auto" else resolve_device(device),
    )
    share_one_heap()
    # The SDK builds hundreds of long-lived classes on import, and collecting among them only delays the start.
    gc.disable()
    from kernel_mcp.server import app

    gc.freeze()
    gc.enable()
    app.serve(settings)


def _task_folders(tasks: tuple[str, ...], results: Path, agent: str) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    for text in tasks:
        folder = task_path(text)
        try:
            folder = find_task(text)
            load_task(folder)
        except TaskError as error:
            if not _has_session(results, agent, folder.name):
                raise
            click.echo(
                f"Warning: {error} The session on {folder.name} goes on with its locked copy.", err=True
            )
        if folders.setdefault(folder.name, folder) != folder:
            raise Refusal(
                f"{folders[folder.name]} and {folder} are both named {folder.name}. Rename one folder."
            )
    return folders


def _has_session(results: Path, agent: str, task: str) -> bool:
    if not (results / DATABASE_NAME).is_file():
        return False
    from kernel_mcp.evidence.database import Results
    from kernel_mcp.session.grants import current_session

    with Results(results).read() as db:
        return current_session(db, agent, task) is not None
