"""A task's headers, which a candidate may include and an agent may therefore read."""

from pathlib import Path
from urllib.parse import quote

from harness.common.text import decode_text
from harness.model.locked_task import LockedTask
from harness.task import Task
from kernel_mcp.evidence.documents import Document

_SHOWN_BYTES = 2000
"""How much of the headers' text goes in the brief, to save a call for a small one."""


def locked_headers(task: Task, lock: LockedTask) -> dict[str, Path]:
    """Return the locked task's headers by the names that `#include` takes. The first folder with a name wins."""
    files = [task.folder / name for name in lock.file_hashes]
    headers: dict[str, Path] = {}
    for folder in task.include_dirs:
        for file in files:
            if file.is_relative_to(folder):
                headers.setdefault(file.relative_to(folder).as_posix(), file)
    return headers


def header_fields(task: Task, lock: LockedTask, session: str) -> Document:
    """Return the brief's `headers`: each one's name and URI, and the text of small ones for C++."""
    entries, room = [], _SHOWN_BYTES
    for name, file in locked_headers(task, lock).items():
        uri = f"kernel://sessions/{session}/headers/{quote(name, errors='replace')}"
        entries.append({"name": name.encode(errors="replace").decode(), "uri": uri})
        if (size := file.stat().st_size) <= room and file.suffix not in (".py", ".json"):
            entries[-1]["text"], room = decode_text(file.read_bytes()), room - size
    return {"headers": entries} if entries else {}
