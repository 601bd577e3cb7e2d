"""`kernel-mcp serve`."""

import asyncio
import contextlib
import gc
from pathlib import Path

import click

from budgets.limits import resolve_limits
from harness.common.command_lines import command_line
from harness.model.artifact import LANGUAGES, Language
from harness.model.errors import TaskError
from harness.task import load_task
from kernel_mcp.catalog import example_names, find_task, find_tasks, task_path
from kernel_mcp.cli.options import (
    artifacts_option,
    budget_options,
    choose_devices,
    devices_option,
    languages_option,
    ray_option,
    results_option,
    unconfined_option,
)
from kernel_mcp.errors import Refusal
from kernel_mcp.footprint import share_one_heap
from kernel_mcp.identity import check_agent
from kernel_mcp.paths import writable_folder
from kernel_mcp.server.listening import DEFAULT_ADDRESS, DEFAULT_RATE, Listener, interruption
from kernel_mcp.settings import DATABASE_NAME, DEFAULT_AGENT, DEVICE_ONLY, Settings


@click.command("serve")
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@results_option
@devices_option
@click.option("--agent", metavar="NAME", help=f"Whose budget is spent, on stdio.  [default: {DEFAULT_AGENT}]")
@budget_options
@artifacts_option
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Let the agent name .cu and .py files in this folder by path.",
)
@click.option("--authoring", is_flag=True, help="Offer create_task, so that the agent can draft tasks.")
@click.option(
    "--http",
    is_flag=False,
    flag_value=DEFAULT_ADDRESS,
    metavar="[HOST:PORT]",
    help=f"Serve over HTTP, to holders of tokens.  [default: {DEFAULT_ADDRESS}]",
)
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Another name that clients use.")
@click.option(
    "--rate",
    type=click.FloatRange(0.01, 1e6),
    metavar="N",
    help=f"Requests a second, for each token.  [default: {DEFAULT_RATE:g}]",
)
@click.option("--isolated", is_flag=True, help="State, for the evidence, that no agent can use this account.")
@ray_option
@languages_option("all that work here, but only device over HTTP")
@unconfined_option
def serve(
    tasks: tuple[str, ...],
    results: Path,
    device: str,
    agent: str | None,
    max_iterations: int | None,
    limits: tuple[str, ...],
    budget: str | None,
    artifacts: Path | None,
    workspace: Path | None,
    authoring: bool,
    http: str | None,
    hosts: tuple[str, ...],
    rate: float | None,
    isolated: bool,
    ray: str | None,
    languages: tuple[Language, ...] | None,
    unconfined: bool,
) -> None:
    """Serve tasks to MCP clients, over stdio or HTTP.

    A TASK is a folder or an example's name. With none, the examples are served.
    """
    if http is None and (hosts or rate or isolated):
        raise click.UsageError("--allow-host, --rate and --isolated need --http.")
    if http is not None and (workspace or authoring or agent is not None):
        raise click.UsageError(
            "Over HTTP the token names the agent, and there is no --workspace or --authoring."
        )
    if isolated and unconfined:
        raise click.UsageError(
            "With --unconfined an agent's code runs under this account, so it is not --isolated."
        )
    listener = None if http is None else Listener.read(http, hosts, rate or DEFAULT_RATE)
    check_agent(agent := DEFAULT_AGENT if agent is None else agent)
    results = writable_folder(results)
    settings = Settings(
        results=results,
        tasks=_task_folders(tasks or (() if authoring else tuple(example_names())), results, agent),
        agent=agent,
        artifacts=artifacts,
        workspace=workspace,
        authoring=authoring,
        ray=ray,
        languages=languages or (DEVICE_ONLY if listener else LANGUAGES),
        unconfined=unconfined,
        trust="isolated" if isolated else "local",
        limits=resolve_limits(budget, limits, max_iterations),
        device=choose_devices(device, ray),
    )
    share_one_heap()
    # The SDK builds hundreds of long-lived classes on import, and collecting among them only delays the start.
    gc.disable()
    from kernel_mcp.server import app

    gc.freeze()
    gc.enable()
    _serve_http(settings, listener) if listener else app.serve(settings)


def _serve_http(settings: Settings, listener: Listener) -> None:
    from kernel_mcp.server.http import serving
    from kernel_mcp.server.tokens import list_tokens
    from kernel_mcp.session.manager import SessionManager

    async def until_interrupted() -> None:
        interrupted = interruption()
        async with serving(manager, listener, listening):
            click.echo("\n".join(lines), err=True)
            await interrupted.wait()

    with listener.bind() as listening, contextlib.ExitStack() as stack:
        manager = SessionManager(settings, is_shared=True)
        stack.callback(manager.close, patience_s=0)
        manager.referee.warm_up()
        # A broken device or cluster is reported now, not to the first agent.
        devices = manager.referee.devices
        lines = [f"Serving at {listener.url(listening)}, on {devices.count} × {devices.info.name}."]
        lines += [
            f"Warning: new sessions cannot take {language}. {reason}"
            for language in settings.languages
            if (reason := manager.lacking(language))
        ]
        if not listener.is_loopback:
            lines.append(
                "Warning: this is plain HTTP, so tokens cross the network unprotected. Put a TLS proxy in front."
            )
        if all(token["revoked_at"] for token in list_tokens(manager.results)):
            create = command_line("token", "create", "first", "--results", settings.results)
            lines.append(f"No one has a token yet. {create} makes one for an agent named first.")
        gc.freeze()
        asyncio.run(until_interrupted())
        if (backlog := manager.publisher.backlog) > 1:
            with contextlib.suppress(OSError):  # The terminal may be gone.
                click.echo(f"Drawing the last heatmaps of {backlog} runs. Ctrl-C skips that.", err=True)
        manager.close(patience_s=3600)


def _task_folders(tasks: tuple[str, ...], results: Path, agent: str) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    for text in (each for given in tasks for each in _members(given)):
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


def _members(text: str) -> list[str]:
    """Return the tasks in a folder of tasks, or else the text as it is."""
    try:
        return list(map(str, find_tasks(text)))
    except TaskError:
        return [text]


def _has_session(results: Path, agent: str, task: str) -> bool:
    if not (results / DATABASE_NAME).is_file():
        return False
    from kernel_mcp.store.database import ResultsStore
    from kernel_mcp.store.trials import current_session

    with ResultsStore(results).read() as db:
        return current_session(db, agent, task) is not None
