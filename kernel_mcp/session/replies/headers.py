"""A task's headers, which a candidate may include and an agent may therefore read."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from harness.common.text import decode_text
from harness.model.locked_task import LockedTask
from harness.task import Task
from kernel_mcp.evidence.documents import Document

MOST_LISTED = 8
"""How many headers `start_session` names. A library such as CUTLASS has hundreds."""
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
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


def included_headers(source: str, headers: Mapping[str, Path]) -> dict[str, str]:
    """Return the text of the first few headers that a source includes, directly or not, the nearest first."""
    found: dict[str, str] = {}
    pending = [("", source)]
    for folder, text in pending:
        for written in _INCLUDE.findall(text):
            name = next(
                (n for n in (posixpath.normpath(f"{folder}{written}"), written) if n in headers), None
            )
            if name and name not in found and len(found) < MOST_LISTED:
                found[name] = decode_text(headers[name].read_bytes())
                pending.append((name[: name.rfind("/") + 1], found[name]))
    return found


def header_fields(
    headers: Mapping[str, Path], first: Iterable[str], session: str, most: int | None
) -> Document:
    """Return the brief's `headers`: each one's name and URI, and the text of small ones for C++."""
    entries, room = [], _SHOWN_BYTES
    for name in list(dict.fromkeys([*first, *headers]))[:most]:
        uri = f"kernel://sessions/{session}/headers/{quote(name, errors='replace')}"
        entries.append({"name": name.encode(errors="replace").decode(), "uri": uri})
        if (size := headers[name].stat().st_size) <= room and not name.endswith((".py", ".json")):
            entries[-1]["text"], room = decode_text(headers[name].read_bytes()), room - size
    fields: Document = {"headers": entries} if entries else {}
    if rest := len(headers) - len(entries):
        fields["more_headers"] = f"{rest} more are listed in kernel://sessions/{session}/brief."
    return fields
