"""Options that several commands share."""

import re
from pathlib import Path

import click

from harness.select import SIMULATOR_NOTICE, resolve_device
from kernel_mcp.errors import Refusal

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


def check_agent(agent: str) -> None:
    if not re.fullmatch(r"\w[\w.@+ -]{0,63}", agent):
        raise Refusal(f"{agent!r} cannot be an agent's name. Use up to 64 letters, digits, spaces and .@+_-")


def choose_device(choice: str) -> str:
    """Resolves `--device`, and says so on stderr when that means the simulator."""
    device = resolve_device(choice)
    if device == "sim":
        click.echo(f"{'No NVIDIA GPU found. ' if choice == 'auto' else ''}{SIMULATOR_NOTICE}", err=True)
    return device
