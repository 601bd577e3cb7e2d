"""Decides whether a file may be a task's reference or other Python, which no agent may read. In doubt, it is."""

import contextlib
import glob
import re
from collections.abc import Iterable
from pathlib import Path

from harness.common.command_lines import command_line
from harness.common.text import decode_text
from harness.model.errors import HarnessError
from harness.task import Task, load_task
from harness.task.files import ATTEMPTS, read_text
from harness.task.load import TASK_FILE

_ALIAS = re.compile(r"\n\n\n(?:reference|vendor) = \w+\Z")
_REFERENCE = "is a task's reference. Name a kernel of your own."
_PYTHON = "is Python in a task's folder, which its reference may use. Keep your kernel outside that folder."


def why_secret(path: Path, served: Iterable[Path], store: Path) -> str | None:
    """Return why an agent may not read this resolved path, or None if it may.

    Every task that holds it counts, served or not. So do their locked copies, whatever task.toml says now.
    """
    around = [folder for folder in path.parents if _looks_like_a_task(folder)]
    for folder in dict.fromkeys([*(each for each in served if path.is_relative_to(each.resolve())), *around]):
        try:
            versions = [[load_task(folder)], [load_task(copy) for copy in _locked_copies(folder, store)]]
        except HarnessError:  # Its text may describe a holdout.
            return (
                f"is in the task {folder.name}, which cannot be read now, so it might be the reference. Send your "
                f"kernel's text. {command_line('check', folder)} tells the operator what is wrong."
            )
        for tasks in versions:
            references = {task.reference.relative_to(task.folder) for task in tasks if task.reference}
            shown = {task.initial.relative_to(task.folder) for task in tasks if task.initial}
            if any(path == (folder / name).resolve() for name in references - shown):
                return _REFERENCE
            if tasks and _is_private_python(path, folder, tasks):
                return _PYTHON
    return None


def is_task_python(text: str, served: Iterable[Path]) -> bool:
    """Return whether a text is that of a served task's Python, other than its starting kernel.

    `init` copies a reference into the task, may add a line to its end, and leaves the original where it was.
    """
    for folder in served:
        for file in folder.glob("*.py"):
            with contextlib.suppress(HarnessError, OSError):
                own = read_text(file).strip()
                if text.strip() in (own, _ALIAS.sub("", own)) and not _is_only_initial(file, folder):
                    return True
    return False


def _is_only_initial(file: Path, folder: Path) -> bool:
    try:
        return not _is_private_python(file.resolve(), folder, [load_task(folder)])
    except HarnessError:
        return False


def _is_private_python(path: Path, folder: Path, tasks: Iterable[Task]) -> bool:
    """Any module may be imported by the reference or the vendor call. Only the starting kernel is shown."""
    if path.suffix.lower() != ".py" or path.is_relative_to(folder.resolve() / ATTEMPTS):
        return False
    shown = (folder / task.initial.relative_to(task.folder) for task in tasks if task.initial)
    return all(path != file.resolve() for file in shown)


def _looks_like_a_task(folder: Path) -> bool:
    """Other tools have a task.toml too, and theirs must not close the folder."""
    file = folder / TASK_FILE
    return file.is_file() and "signature" in decode_text(file.read_bytes())


def _locked_copies(folder: Path, store: Path) -> Iterable[Path]:
    return (store / "tasks").glob(f"[!.]*/{glob.escape(folder.name)}")
