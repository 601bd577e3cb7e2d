"""The `kernel-mcp` command. Exit 0 is success, 1 a failed check, 2 bad input."""

import importlib
import io
import keyword
import logging
import sys
from typing import Any

import click

from budgets.limits import LimitError
from harness.model.errors import HarnessError, MachineError
from kernel_mcp import __version__

COMMANDS = (
    *("serve", "demo", "doctor", "config"),
    *("init", "check", "try", "precompile"),
    *("runs", "watch", "grant", "continue", "finish", "token"),
    *("replay", "verify", "report", "export", "gate", "model"),
    *("arena", "compare", "judge"),
)


class _Commands(click.Group):
    """Imports a command only when it is used, so that `serve` pays for no other."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (HarnessError, LimitError) as error:
            from kernel_mcp.cli.output import plain

            click.echo(plain(f"Error: {error}"), err=True)
            ctx.exit(1 if isinstance(error, MachineError) else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kernel-mcp")
def cli() -> None:
    """A referee for AI-written GPU kernels. New here? Run `kernel-mcp demo`."""


def main() -> None:
    logging.basicConfig(format="kernel-mcp: %(message)s", level=logging.WARNING)
    if sys.platform != "linux" and sys.argv[1:2] != ["config"]:
        sys.exit(
            "kernel-mcp runs on Linux. From Windows use WSL2; from a Mac, `kernel-mcp config CLIENT --ssh HOST`."
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal that is not UTF-8 may have no µ or ×.
    cli(prog_name="kernel-mcp")
