"""Paths as people type them."""

import os
from pathlib import Path

from kernel_mcp.errors import Refusal


def absolute_path(text: str | Path) -> Path:
    """Return the absolute path, with `~` and links resolved. It need not exist."""
    try:
        path = Path(text).expanduser().resolve()
        path.exists()  # Raises for a name that is too long, or a folder that cannot be entered.
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise Refusal(f"Cannot use the path {str(text)[:200]!r}: {cause}. Check its spelling.") from None
    return path


def writable_folder(text: str | Path, option: str = "--results") -> Path:
    """Return a folder's absolute path, refusing one that could not be written. It is not created.

    Without this check, a server would fail only at its first call.
    """
    folder = absolute_path(text)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise Refusal(f"{nearest} is not a folder that you can write in. Choose another {option}.")
    return folder


def new_folder(text: str | Path, option: str = "--out") -> Path:
    """Return a writable folder that is absent or empty, so that nothing of the user's is written over."""
    folder = writable_folder(text, option)
    if folder.exists() and (any(folder.iterdir()) or folder == Path.cwd()):
        raise Refusal(f"{folder} exists already. Name a new folder with {option}.")
    return folder
