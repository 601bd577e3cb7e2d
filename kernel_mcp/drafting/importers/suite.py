"""Writes many tasks at once, unchecked. Each is drafted in a process of its own, so a bad one stops no other."""

import collections
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from typing import Any

from harness.model.errors import MachineError, TaskError
from kernel_mcp.drafting.draft import Draft

LIMIT_S = 300.0
_MOST_PROCESSES = 8


@dataclass(frozen=True)
class SuiteEntry:
    """A task to be written."""

    name: str
    draft: Callable[[Path], Draft]
    """Drafts it in a folder. It must be picklable."""


@dataclass(frozen=True)
class Imported:
    """What became of one entry."""

    name: str
    error: str | None = None
    tensors: int = 0
    cases: int = 0
    """How many are scored."""
    nbytes: int = 0
    """The size of the largest case."""
    notes: tuple[str, ...] = ()
    cpu_s: float = 0.0


def write_suite(
    entries: Sequence[SuiteEntry], out: Path, preload: Sequence[str] = (), limit_s: float = LIMIT_S
) -> Iterator[Imported]:
    """Write each task as `out/NAME`, whole or not at all, and yield the results as they come.

    The modules in `preload` are imported once for all the processes.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *preload])
    waiting, room = collections.deque(entries), min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    running: dict[Any, tuple[SuiteEntry, Any, float]] = {}
    try:
        out.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(prefix=".draft-", dir=out)
    except OSError as error:
        raise MachineError(f"Cannot write the tasks to {out}: {error.strerror}.") from error
    with drafts as hidden:
        try:
            while waiting or running:
                while waiting and len(running) < room:
                    entry, (reader, writer) = waiting.popleft(), context.Pipe(duplex=False)
                    process = context.Process(target=_write, args=(entry, Path(hidden), out, writer))
                    process.start()
                    writer.close()
                    running[reader] = entry, process, time.monotonic() + limit_s
                ready = connection.wait(list(running), timeout=1)
                for reader in [
                    each for each in running if each in ready or time.monotonic() > running[each][2]
                ]:
                    entry, process, _ = running.pop(reader)
                    yield _collect(entry, process, reader, limit_s)
        finally:
            for _, process, _ in running.values():
                process.kill()
                process.join()


def _collect(entry: SuiteEntry, process: Any, reader: Any, limit_s: float) -> Imported:
    try:
        if not reader.poll():
            return Imported(entry.name, f"Its code was still running after {limit_s:g} s.")
        found: Imported = reader.recv()
        return found
    except EOFError:
        process.join()
        code = process.exitcode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Imported(entry.name, f"Its code ended the process ({how}).")
    finally:
        process.kill()
        process.join()
        reader.close()


def _write(entry: SuiteEntry, hidden: Path, out: Path, writer: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops us, and removes the draft.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    folder = hidden / entry.name

    def plain(text: object) -> str:
        return str(text).replace(f"{folder}{os.sep}", "")

    try:
        folder.mkdir()
        draft = entry.draft(folder)
        task = draft.save()
        folder.rename(out / entry.name)
        largest = max(case.nbytes for case in task.cases)
        notes = tuple(map(plain, draft.notes))
        sizes = len(task.shapes), len(task.performance_cases), largest
        writer.send(Imported(entry.name, None, *sizes, notes, time.process_time()))
    except Exception as error:
        cause = plain(error) if isinstance(error, TaskError) else f"{type(error).__name__}: {plain(error)}"
        if isinstance(missing := error.__cause__, ModuleNotFoundError):
            cause += f". Install {missing.name} beside kernel-mcp."
        writer.send(Imported(entry.name, cause, cpu_s=time.process_time()))
