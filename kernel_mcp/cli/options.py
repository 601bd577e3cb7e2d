"""Options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from budgets.limits import PRESETS
from harness.machine import resolve_device, resolve_devices
from harness.model.artifact import Language
from harness.model.device import SIMULATOR_NOTICE
from kernel_mcp.errors import Refusal
from kernel_mcp.settings import read_languages

Command = TypeVar("Command", bound=Callable[..., Any])

results_option = click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    metavar="DIR",
    help="Where the evidence is kept.  [default: ./results]",
)
device_option = click.option(
    "--device",
    default="auto",
    metavar="auto|cuda:N|sim",
    help="auto takes the first GPU, or the simulator if there is no NVIDIA GPU at all.",
)
artifacts_option = click.option(
    "--artifacts",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Use what `precompile` left here, for the sources that it matches.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
ray_option = click.option("--ray", metavar="ADDRESS", help="Run on the GPUs of this Ray cluster.")
devices_option = click.option(
    "--device",
    default="auto",
    metavar="auto|all|cuda:N,...|sim",
    help="auto takes the first GPU, or the simulator if there is no NVIDIA GPU at all.",
)
unconfined_option = click.option(
    "--unconfined", is_flag=True, help="Run host code with no jail. Only for a disposable host."
)


def languages_option(default: str) -> Callable[[Command], Command]:
    """Add `--languages`, which is None if left out. `default` says in the help what holds then."""

    def read(_: click.Context, __: click.Parameter, text: str | None) -> tuple[Language, ...] | None:
        try:
            return None if text is None else read_languages(text)
        except Refusal as error:
            raise click.BadParameter(str(error)) from None

    return click.option(
        "--languages",
        callback=read,
        metavar="NAME,...",
        help=f"Of device, cuda and python, those that candidates may be in.  [default: {default}]",
    )


def budget_options(command: Command) -> Command:
    """Add `--budget`, `--limit` and `--max-iterations` to a command."""
    for option in (
        click.option(
            "--budget", metavar="FILE|PRESET", help=f"A TOML file of limits, or: {', '.join(PRESETS)}."
        ),
        click.option(
            "--limit", "limits", multiple=True, metavar="NAME=N", help="Set one limit, such as time=5."
        ),
        click.option("--max-iterations", type=int, metavar="N", help="Submissions for each new session."),
    ):
        command = option(command)
    return command


def payback_options(command: Command) -> Command:
    """Add the prices and volumes from which a payback is worked out."""
    for name, metavar, words in (
        ("--payback-limit", "MONTHS", "The longest payback that is acceptable."),
        ("--model-cost", "PRICE", "What the agent's model cost in all."),
        ("--hourly-rate", "PRICE", "The engineer's."),
        ("--engineer-hours", "HOURS", "Spent on this pilot."),
        ("--gpu-hour-price", "PRICE", "What an hour of one GPU costs."),
        ("--calls-per-month", "N", "Of the application."),
    ):
        command = click.option(name, type=click.FloatRange(0, 1e18), metavar=metavar, help=words)(command)
    return command


def given_terms(terms: dict[str, Any]) -> dict[str, Any]:
    """Return those of the payback's options that were given."""
    given = {name: value for name, value in terms.items() if value is not None}
    if wrong := [name for name, value in given.items() if math.isnan(value)]:
        raise click.BadParameter("it must be a number.", param_hint=f"--{wrong[0].replace('_', '-')}")
    return given


def choose_device(choice: str) -> str:
    """Resolve `--device`, and say so on stderr when that means the simulator."""
    device = resolve_device(choice)
    if device == "sim":
        click.echo(f"{'No NVIDIA GPU found. ' if choice == 'auto' else ''}{SIMULATOR_NOTICE}", err=True)
    return device


def choose_devices(choice: str, ray: str | None) -> str:
    """Resolve a server's `--device` to a comma-separated list. Say so if it falls back to the simulator."""
    devices = resolve_devices(choice, on_cluster=bool(ray))
    if "sim" in devices and "sim" not in choice:
        choose_device("auto")
    return ",".join(devices)
