"""Locks a task: copies its files into a store where their hash is their address."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.common.command_lines import command_line
from harness.common.file_locks import file_lock
from harness.model.errors import MachineError, TaskError
from harness.model.frozen import Frozen
from harness.model.locked_task import LockedTask
from harness.model.repairs import Repairs
from harness.task.files import ATTEMPTS, absolute, find_inside
from harness.task.load import TASK_FILE, load_task
from harness.task.model import Task
from harness.task.named_files import files_named_by
from harness.task.repairs import REPAIRS_FILE
from harness.task.table import located

_COPY_BYTES = 1 << 20


class StoredTask(Frozen):
    """A task's copy in the store, with its hashes."""

    hash: str
    folder: Path
    files: dict[str, str]
    """Each file's SHA-256, by its path within the folder."""


def store_task(task: Task, store: Path) -> StoredTask:
    """Copy the task's folder into the store as it is now.

    From here on, use only `load_task(stored.folder)`.
    """
    task = load_task(task.folder)  # An edit since the caller loaded it may have named other files.
    store = absolute(store)
    incoming = store / ".incoming"
    try:
        with located(str(task.folder)):
            names = sorted({path.relative_to(task.folder).as_posix() for path in _used_files(task)})
        store.mkdir(parents=True, exist_ok=True)
        # The system frees the lock of a killed process, and the next caller clears what it left.
        with file_lock(store / ".lock"):
            shutil.rmtree(incoming, ignore_errors=True)
            try:
                return _copy_in(task, names, incoming / task.name, store)
            finally:
                shutil.rmtree(incoming, ignore_errors=True)
    except OSError as error:
        if error.filename and Path(error.filename).is_relative_to(task.folder):
            raise TaskError(f"Cannot copy {error.filename}: {error.strerror}.") from error
        raise MachineError(
            f"Cannot copy the task into {store}: {error.strerror}. Check its permissions and free space."
        ) from error


def store_repaired(stored: StoredTask, repairs: Repairs, store: Path) -> StoredTask:
    """Store a task again with its repairs beside it, so that whoever loads or packs that copy has them."""
    with tempfile.TemporaryDirectory(dir=store, prefix=".") as parent:
        copy = shutil.copytree(stored.folder, Path(parent, stored.folder.name))
        (copy / REPAIRS_FILE).write_text(repairs.model_dump_json(indent=2))
        return store_task(load_task(copy), store)


def check_stored(stored: StoredTask) -> list[str]:
    """Return the files that were changed, removed or added. An added header or module can change a result."""
    present = {path.relative_to(stored.folder).as_posix() for path in _walk(stored.folder)}
    changed = {name for name, digest in stored.files.items() if _digest(stored.folder / name) != digest}
    return sorted(changed | (present - set(stored.files)))


def _copy_in(task: Task, names: list[str], copy: Path, store: Path) -> StoredTask:
    files = {name: _copy_file(task.folder / name, copy / name) for name in names}
    _make_include_dirs(task, copy)
    try:
        load_task(copy)
    except TaskError as error:
        raise TaskError(f"{task.folder} changed while it was being copied. Try again.") from error
    for parent, _, _ in os.walk(copy):
        _sync(Path(parent))

    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    stored = StoredTask(hash=digest, folder=store / digest / task.name, files=files)
    stored.folder.parent.mkdir(exist_ok=True)
    if stored.folder.exists():
        _repair(stored, copy)
        _make_include_dirs(task, stored.folder)
    else:
        copy.rename(stored.folder)
    _sync(stored.folder.parent)
    _sync(store)
    return stored


def _make_include_dirs(task: Task, copy: Path) -> None:
    """Create the include folders in the copy. Copying files misses an empty one, which loading needs."""
    for directory in task.include_dirs:
        (copy / directory.relative_to(task.folder)).mkdir(parents=True, exist_ok=True)


def _repair(stored: StoredTask, copy: Path) -> None:
    """Restore an earlier copy that was altered. It goes file by file, since a session may be reading it."""
    for name in check_stored(stored):
        target = stored.folder / name
        if name in stored.files:
            target.parent.mkdir(parents=True, exist_ok=True)
            (copy / name).replace(target)
        else:
            target.unlink()


def _used_files(task: Task) -> Iterator[Path]:
    yield from filter(None, (task.folder / TASK_FILE, task.reference, task.initial, *task.data_files))
    if task.repairs:
        yield task.folder / REPAIRS_FILE
    if task.python_reference:
        yield from _python_files(task, task.python_reference.parent)
    if task.vendor:
        yield task.vendor.file
        yield from _python_files(task, task.vendor.file.parent)
    for directory in task.include_dirs:
        for path in _walk(directory):
            # Copying a link's target in would let a candidate read it.
            if not path.is_file() or not path.resolve().is_relative_to(directory.resolve()):
                raise TaskError(
                    f"include_dirs: {path.relative_to(task.folder)} is not a plain file inside "
                    f"{directory.name}/. Replace it with a copy, or remove it."
                )
            yield path


def _python_files(task: Task, home: Path) -> Iterator[Path]:
    """Yield the modules in a folder, and any file there that one of them names in a string."""
    for module in home.glob("*.py"):
        if module.name.startswith(".") or not module.is_file():
            continue
        yield find_inside(task.folder, module.relative_to(task.folder).as_posix())
        yield from files_named_by(module, task.folder)


def _walk(folder: Path) -> Iterator[Path]:
    """Yield files and links to folders, skipping hidden ones, bytecode and recorded attempts."""
    for parent, directories, files in os.walk(folder):
        directories[:] = [
            name for name in directories if name[0] != "." and name not in (ATTEMPTS, "__pycache__")
        ]
        yield from (Path(parent, name) for name in files if name[0] != ".")
        yield from (Path(parent, name) for name in directories if Path(parent, name).is_symlink())


def _copy_file(source: Path, target: Path) -> str:
    """Copy a file and return its SHA-256.

    It hashes the bytes that it writes, so an edit meanwhile cannot make the two differ.
    """
    digest = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        while block := reader.read(_COPY_BYTES):
            digest.update(block)
            writer.write(block)
        writer.flush()
        os.fsync(writer.fileno())
    return digest.hexdigest()


def _digest(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


_load_copy = functools.lru_cache(256)(load_task)


def load_locked_task(store: Path, lock: LockedTask) -> Task:
    """Load a locked task's copy from the store, with caching."""
    try:
        return _load_copy(store / lock.task_folder)
    except TaskError as error:  # Its text may describe a holdout.
        raise MachineError(
            f"The locked copy of {lock.task_name} is damaged. Restore it from a copy of the results. "
            f"{command_line('check', store / lock.task_folder)} tells the operator what is wrong."
        ) from error


def altered_task_files(store: Path, lock: LockedTask) -> list[str]:
    """Return the files of a locked task's copy that were changed, removed or added since locking."""
    return check_stored(
        StoredTask(hash=lock.task_hash, folder=store / lock.task_folder, files=lock.file_hashes)
    )
