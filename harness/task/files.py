"""Finds and reads the files of a task folder."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path, PureWindowsPath

from harness.common.text import decode_text
from harness.model.errors import TaskError
from harness.task.table import show, suggest

MAX_TEXT_BYTES = 1 << 20
ATTEMPTS = "attempts"
"""The name of the folder that holds recorded solutions, which are no part of the task."""


def read_text(path: Path, name: str | None = None) -> str:
    """Return the text of a user's file of up to 1 MiB. Errors call the file `name`."""
    name = name or path.name
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise TaskError(f"cannot read {name}: {error.strerror}.") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise TaskError(f"{name} is over the limit of 1 MiB. Put data in a file(...) of its own.")
    text = decode_text(raw)
    if "\0" in text:
        raise TaskError(f"{name} holds NUL bytes, so it is not plain text. Save the file as UTF-8.")
    return text


def read_any_size(file: Path) -> str:
    """Return the text of a published suite's file, which may hold a whole data set."""
    try:
        return decode_text(file.read_bytes())
    except OSError as error:
        raise TaskError(f"Cannot read {file}: {error.strerror}.") from None


def relative_name(written: str) -> str:
    """Normalize a path from task.toml, whichever separators it used. Refuse one outside the task."""
    if any(ord(char) < 32 for char in written):
        raise TaskError(
            f"{show(written)} holds a control character: in double quotes, a backslash starts an escape. "
            "Separate folders with /."
        )
    name = posixpath.normpath(written.replace("\\", "/"))
    if name.startswith("/") or PureWindowsPath(name).drive or name.split("/")[0] == "..":
        raise TaskError(
            f"{show(written)} is not a relative path inside the task folder. "
            "Copy the file into the folder and name it from there."
        )
    if ATTEMPTS in name.split("/"):
        raise TaskError(f"{show(written)} is in {ATTEMPTS}/, which is never part of a task. Move it out.")
    return name


def find_inside(folder: Path, written: str, *, directory: bool = False) -> Path:
    """Return the file or folder that task.toml names. It must exist, and no link may lead out of the task."""
    name = relative_name(written)
    path = folder / name
    try:
        if not path.exists():
            raise TaskError(f"{show(name)} does not exist in the task folder. {_nearest(folder, name)}")
        if not path.resolve().is_relative_to(folder.resolve()):
            raise TaskError(f"{show(name)} is a link out of the task folder. Replace it with a copy.")
        if not (path.is_dir() if directory else path.is_file()):
            raise TaskError(f"{show(name)} must be a {'folder' if directory else 'plain file'}.")
    except OSError as error:
        raise TaskError(f"cannot read {show(name)}: {error.strerror}.") from None
    return path


def absolute(path: Path) -> Path:
    """Make a path absolute without resolving links, so that a task keeps the name by which it was given."""
    return Path(os.path.normpath(path.absolute()))


def _nearest(folder: Path, name: str) -> str:
    parent = (folder / name).parent
    while not parent.is_dir():
        parent = parent.parent
    return suggest(name, sorted(entry.relative_to(folder).as_posix() for entry in parent.iterdir()))
