"""Printing for people and for scripts. An agent's text stays text: no markup, no terminal escapes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.model.artifact import Diagnostic
from harness.model.errors import MachineError
from kernel_mcp.text import duration, one_line, plain, speedup

__all__ = ["duration", "one_line", "plain", "speedup"]


def say(text: str = "") -> None:
    """Print a line, with any control characters made harmless."""
    click.echo(plain(text))


def tell(text: str) -> None:
    """Print such a line to standard error, where it does not mix with a result."""
    click.echo(plain(text), err=True)


def say_diagnostics(file: Path, diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        place = f"{file}:{diagnostic.line}" if diagnostic.line else file
        say(f"{place}: {diagnostic.severity}: {diagnostic.message}")


def say_vendor(vendor: Mapping[str, str] | None, ratio: float | None) -> None:
    """Print how a kernel compares with the vendor call, if the task has one."""
    if vendor and ratio:
        say(f"That is {ratio:.2f}× the speed of the vendor call: {vendor['name']} ({vendor['library']}).")
    elif vendor:
        say(f"The vendor call ({vendor['name']}) was not timed. {vendor['reason']}")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def write_file(path: Path, content: bytes) -> None:
    """Write a file in place, and not by renaming, as it may be a pipe or a file that CI is watching."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise MachineError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        made.add_column(Text(plain(heading)), overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    return made


def console() -> Console:
    made = Console()
    return made if made.is_terminal else Console(width=160)
