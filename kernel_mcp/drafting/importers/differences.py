"""Keeps with an imported task the ways in which it differs from the published problem."""

from collections.abc import Iterable
from pathlib import Path

from harness.task.files import read_text
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.importers.pytorch_tasks import PUBLIC

_FILE = f"{PUBLIC}/differences.txt"
"""It is in the public folder, which is locked with the task."""


def save_differences(draft: Draft, differences: Iterable[str]) -> None:
    """Write each sentence once, on a line of its own."""
    if lines := dict.fromkeys(differences):
        draft.put(_FILE, "".join(f"{line}\n" for line in lines))


def read_differences(task: Path) -> list[str]:
    """Return the sentences in a task's folder, or in its locked copy."""
    return read_text(task / _FILE).splitlines() if (task / _FILE).is_file() else []
