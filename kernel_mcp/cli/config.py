"""`kernel-mcp config`: prints what adds the server to an MCP client."""

from __future__ import annotations

import json
import re
from pathlib import Path

import click

from budgets.limits import PRESETS, parse_settings, resolve_limits
from harness.machine import resolve_devices
from harness.task import load_task
from kernel_mcp.catalog import find_tasks
from kernel_mcp.cli.config_clients import CLIENTS, SERVER_NAME, Server, local_server, remote_server, set_up
from kernel_mcp.identity import check_agent
from kernel_mcp.paths import absolute_path, writable_folder
from kernel_mcp.settings import read_languages

_HOST = re.compile(r"(ssh://)?(\w[\w.@+-]*@)?[\w\[:][\w.:%\[\]-]*", re.ASCII)


@click.command("config")
@click.argument("client", type=click.Choice(CLIENTS, case_sensitive=False))
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@click.option("--results", metavar="DIR", help="Where the evidence goes.  [default: ./results]")
@click.option("--device", metavar="auto|cuda:N|sim", help="Passed to `serve`.")
@click.option("--agent", metavar="NAME", help="Passed to `serve`.")
@click.option("--max-iterations", type=click.IntRange(min=1), metavar="N", help="Passed to `serve`.")
@click.option("--limit", "limits", multiple=True, metavar="NAME=N", help="Passed to `serve`.")
@click.option("--budget", metavar="FILE|PRESET", help="Passed to `serve`.")
@click.option("--artifacts", metavar="DIR", help="Passed to `serve`.")
@click.option("--workspace", metavar="DIR", help="Passed to `serve`.")
@click.option("--authoring", is_flag=True, help="Passed to `serve`.")
@click.option("--languages", metavar="NAME,...", help="Passed to `serve`.")
@click.option("--unconfined", is_flag=True, help="Passed to `serve`.")
@click.option("--ssh", "host", metavar="[USER@]HOST", help="Serve from this host. Paths are then the host's.")
@click.option("--remote-command", metavar="TEXT", help="Shell text that runs kernel-mcp on that host.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
def config(
    client: str,
    tasks: tuple[str, ...],
    results: str | None,
    device: str | None,
    agent: str | None,
    max_iterations: int | None,
    limits: tuple[str, ...],
    budget: str | None,
    artifacts: str | None,
    workspace: str | None,
    authoring: bool,
    languages: str | None,
    unconfined: bool,
    host: str | None,
    remote_command: str | None,
    as_json: bool,
) -> None:
    """Print what adds the server to a client. No file is changed.

    A TASK is a folder or an example's name. With none, the server offers the examples.
    """
    _check_options(device, limits, host, remote_command)
    resolve_limits(max_iterations=max_iterations)
    if agent and agent.strip():  # An empty one is refused with the other empty options.
        check_agent(agent)
    if host is None:
        tasks, results, budget = _local_tasks(tasks), _local_results(results), _local_budget(budget)
        artifacts = artifacts and _local_folder(artifacts, "--artifacts", "Name precompile's --out.")
        workspace = workspace and _local_folder(workspace, "--workspace", "Name your project's.")
    options = [
        ("--results", results),
        ("--device", device),
        ("--agent", agent),
        ("--max-iterations", None if max_iterations is None else str(max_iterations)),
        *(("--limit", limit) for limit in limits),
        ("--budget", budget),
        ("--artifacts", artifacts),
        ("--workspace", workspace),
        ("--languages", None if languages is None else ",".join(read_languages(languages))),
    ]
    serve_args = [f"./{task}" if task.startswith("-") else task for task in tasks]
    serve_args += [word for name, value in options if value is not None for word in _option(name, value)]
    serve_args += ["--authoring"] if authoring else []
    serve_args += ["--unconfined"] if unconfined else []
    if host is None:
        server = local_server(serve_args)
    else:
        server = remote_server(serve_args, host, remote_command or "kernel-mcp")
    _report(client, server, as_json)


def _report(client: str, server: Server, as_json: bool) -> None:
    setup = set_up(client, server)
    if as_json:
        record = {"client": client, "name": SERVER_NAME, **vars(server), **vars(setup)}
        click.echo(json.dumps(record, indent=2))
    else:
        click.echo(setup.instruction, err=True)
        click.echo(setup.text)
    variable = r"\$[\w{]" if client == "gemini" else r"\$\{"
    for word in (server.command, *server.args, *server.env.values()):
        if re.search(variable, word):
            click.echo(f"Warning: the client may expand the $ in {word!r}. Use a name without one.", err=True)


def _option(name: str, value: str) -> list[str]:
    if not value.strip():
        raise click.BadParameter("it is empty. Give a value, or leave the option out.", param_hint=name)
    # Standing alone, a value such as 1.50 would be rewritten as a number by Gemini CLI's parser.
    looks_numeric = re.match(r"[-+.\d]", value) and not re.fullmatch(r"[1-9]\d{0,8}", value)
    return [f"{name}={value}"] if looks_numeric else [name, value]


def _check_options(
    device: str | None, limits: tuple[str, ...], host: str | None, remote_command: str | None
) -> None:
    if device is not None:
        resolve_devices(device)
    parse_settings(limits)
    if host is not None and not _HOST.fullmatch(host):
        raise click.BadParameter(
            f"{host!r} is not [USER@]HOST. Put a port, a key or other options in ~/.ssh/config.",
            param_hint="--ssh",
        )
    if remote_command is not None and host is None:
        raise click.UsageError("--remote-command needs --ssh HOST.")
    if remote_command is not None and not re.match(r"\s*[^\s-]", remote_command):
        raise click.BadParameter("it must begin with a program to run.", param_hint="--remote-command")


def _local_tasks(tasks: tuple[str, ...]) -> tuple[str, ...]:
    """Return the tasks' folders, loading each now because a client hides a server's start-up error."""
    folders: dict[str, Path] = {}
    for folder in (each for text in tasks for each in find_tasks(text)):
        name = load_task(folder).name
        if folders.setdefault(name, folder) != folder:
            raise click.UsageError(f"{folders[name]} and {folder} are both named {name}. Rename one folder.")
    return tuple(map(str, folders.values()))


def _local_results(results: str | None) -> str:
    if results is not None and not results.strip():
        return results  # Refused with the other empty options.
    return str(writable_folder(results or "results"))


def _local_budget(budget: str | None) -> str | None:
    if not budget:
        return budget
    resolve_limits(budget)
    return budget if budget in PRESETS else str(absolute_path(budget))


def _local_folder(folder: str, option: str, fix: str) -> str:
    if not absolute_path(folder).is_dir():
        raise click.BadParameter(f"{folder!r} is no folder. {fix}", param_hint=option)
    return str(absolute_path(folder))
