"""Sets a candidate up in a jail, runs the jailed process, and says what went wrong in it."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field, ValidationError

from harness.compile.languages import split_files
from harness.model.artifact import HostCode
from harness.model.bench import ORDER
from harness.model.failure import Failure
from harness.record.inside.entry import BUILT, GO, READY, REPORT, SOURCES, WANTED
from harness.record.inside.preloads import preloads
from harness.record.jails import HEADERS, MEMORY_BYTES, PROCESSES, NewJail, Setting, take_jail
from harness.sandbox.jail import Ended, Limits

if TYPE_CHECKING:
    from harness.record.feed import Feed

DISK_BYTES = 2 << 30
"""What it may write, beside room for the cases' own data."""
_START_S = 240.0
_LONGEST_WAIT_S = 86400.0
_REPORT_BYTES = 4 << 20
MOST_BUILT_BYTES = 64 << 20
_MOST_LIBRARIES = 64
_MOST_COPIED_FILES, _MOST_COPIED_BYTES = 64, 1 << 20
_BUILD_WANTED = "from harness.record.inside.extensions import build_wanted; build_wanted()"


class Note(BaseModel):
    """One line of the jailed process's report."""

    scene: int | None = Field(None, ge=0)
    limit: Literal["host_s", "kernel_s"] | None = None
    host_ms: float | None = Field(None, ge=0, le=1e9)
    problem: Literal["error", "fault", "build"] | None = None
    status: Literal["runtime_error", "timeout", "unsupported"] = "runtime_error"
    message: str = ""
    line: int | None = Field(None, ge=1, le=1 << 20)
    done: bool = False


@dataclass(frozen=True)
class Report:
    """How a visit went."""

    notes: Sequence[Note]
    failure: Failure | None
    problem: str | None = None
    """The failure's kind, if the process itself named it: `error`, `fault` or `build`."""

    @property
    def last_scene(self) -> int:
        return max((note.scene for note in self.notes if note.scene is not None), default=0)


def setting_for(
    source: str,
    host: HostCode,
    arch: str,
    include_dirs: Sequence[Path],
    gpu: Mapping[str, str] | None = None,
    read: Sequence[Path] = (),
) -> Setting:
    """Return the setting of a candidate's jail. `gpu` is the environment that selects the GPU, if it may use one."""
    text = "\n".join(text for name, text in split_files(source).items() if name.endswith(".py"))
    first = preloads(text, bool(gpu)) if host.language == "python" else ()
    in_place = () if first and _are_few(include_dirs) else (*include_dirs,)
    return Setting(arch, in_place, host.is_confined, (*(gpu or {}).items(),), (*read,), first)


def _are_few(include_dirs: Sequence[Path]) -> bool:
    """Return whether these are one small folder. Headers in several may name each other by relative paths."""
    if len(include_dirs) != 1 or not include_dirs[0].is_dir():
        return False
    found = itertools.islice(include_dirs[0].rglob("*"), _MOST_COPIED_FILES + 1)
    sizes = [path.lstat().st_size for path in found]
    return len(sizes) <= _MOST_COPIED_FILES and sum(sizes) <= _MOST_COPIED_BYTES


@dataclass(frozen=True)
class Cell:
    """A jail's folder, with one candidate's files and libraries in it."""

    made: NewJail
    host: HostCode
    files: Sequence[str]
    feed: "Feed"
    preloads: Sequence[str]

    @classmethod
    @contextlib.contextmanager
    def of(
        cls,
        source: str,
        host: HostCode,
        arch: str,
        include_dirs: Sequence[Path],
        gpu: Mapping[str, str] | None = None,
        read: Sequence[Path] = (),
    ) -> Iterator["Cell"]:
        """Give a new folder that nothing else has used, and remove it afterwards."""
        from harness.record.feed import Feed  # It loads NumPy, which a server starts without.

        files, setting = split_files(source), setting_for(source, host, arch, include_dirs, gpu, read)
        with contextlib.closing(take_jail(setting)) as made, contextlib.ExitStack() as pipes:
            folder = made.jail.folder
            (folder / BUILT).mkdir()
            if include_dirs and not setting.include_dirs:
                shutil.copytree(include_dirs[0], folder / HEADERS, symlinks=True)
            for file, text in files.items():
                (folder / SOURCES / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / SOURCES / file).write_text(text, encoding="utf-8")
            for file, content in host.built.items():
                (folder / BUILT / file).write_bytes(content)
            yield cls(made, host, list(files), Feed(folder, pipes), setting.preloads)

    @property
    def folder(self) -> Path:
        return self.made.jail.folder

    def run(self, command: Sequence[str], seconds: float) -> tuple[Ended, Failure | None]:
        """Run a command in the jail, and return its end and any limit that it passed."""
        limits = Limits(seconds, MEMORY_BYTES, DISK_BYTES, PROCESSES)
        ended = self.made.jail.run(command, limits)
        return ended, _limit_passed(ended, limits)

    def libraries(self) -> dict[str, bytes] | None:
        """Return what has been built, by file name, or None if that is over `MOST_BUILT_BYTES`."""
        built, room = {}, MOST_BUILT_BYTES
        for path in sorted((self.folder / BUILT).glob("*"))[:_MOST_LIBRARIES]:
            if re.fullmatch(r"\w+\.(?:so|failed)", path.name, re.ASCII) and path.is_file():
                with path.open("rb") as file:
                    built[path.name] = file.read(room + 1)
                room -= len(built[path.name])
                if room < 0:
                    return None
        return built

    @property
    def wants_a_build(self) -> bool:
        """Whether the last visit ended for want of a PyTorch extension."""
        return (self.folder / WANTED).exists()

    def build_wanted(self, seconds: float, data_bytes: int) -> Failure | None:
        """Build that extension with no GPU, and return any limit that the build passed."""
        limits = Limits(seconds, MEMORY_BYTES, DISK_BYTES + data_bytes, PROCESSES)
        ended = self.made.without_gpu().run([sys.executable, "-P", "-c", _BUILD_WANTED], limits)
        return _limit_passed(ended, replace(limits, seconds=self.host.limit_s))

    def visit(
        self,
        order: Mapping[str, object],
        seconds: float,
        data_bytes: int = 0,
        borrow: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> Report:
        """Have the jailed process carry out an order. `borrow` holds the device, from when it is needed to the end."""
        host = self.host
        order = {"language": host.language, "parameters": host.parameters, "files": self.files, **order}
        (self.folder / ORDER).write_text(
            json.dumps({"host_s": host.limit_s, "preloads": self.preloads, **order})
        )
        with contextlib.ExitStack() as borrowed:

            def escort(ends_within: Callable[[float], bool]) -> None:
                self.feed.prepare()
                deadline = time.monotonic() + _START_S
                while not (self.folder / READY).exists():
                    if ends_within(0.005) or time.monotonic() > deadline:
                        return
                borrowed.enter_context(borrow())
                (self.folder / GO).touch()
                self.feed.serve(ends_within, seconds)

            limits = Limits(seconds, MEMORY_BYTES, DISK_BYTES + data_bytes, PROCESSES)
            if "scenes" in order:  # The escort keeps the time.
                ended = self.made.visitor().finish(replace(limits, seconds=_LONGEST_WAIT_S), escort)
            else:
                ended = self.made.visitor().finish(limits)
        failure = _limit_passed(ended, limits)
        notes = list(self._notes())
        last = notes[-1] if notes else Note()
        if failure or last.done:
            return Report(notes, failure)
        if last.problem:
            message = last.message if last.problem == "build" else last.message[:2000]
            return Report(notes, Failure(status=last.status, message=message, line=last.line), last.problem)
        if ended.code == -signal.SIGALRM and last.limit == "kernel_s":
            return Report(notes, _kernel_timeout(order["kernel_s"]), "fault")
        return Report(notes, _host_timeout(host.limit_s) if ended.code == -signal.SIGALRM else _died(ended))

    def _notes(self) -> Iterator[Note]:
        with contextlib.suppress(OSError, ValidationError), (self.folder / REPORT).open("rb") as file:
            yield from map(Note.model_validate_json, file.read(_REPORT_BYTES).splitlines())


def _limit_passed(ended: Ended, limits: Limits) -> Failure | None:
    if ended.cause == "exit":
        return None
    if ended.cause == "time":
        return _host_timeout(limits.seconds)
    problem = {
        "memory": f"used over {limits.memory_bytes >> 30} GiB of the host's memory. Keep large data on the GPU.",
        "disk": f"wrote over {limits.disk_bytes / 2**30:.3g} GiB, or too many files, in its folder. Write less, and "
        "keep less memory allocated between calls, since that is saved there.",
        "processes": f"started over {limits.processes} processes and threads. Start fewer.",
    }
    return Failure(status="runtime_error", message=f"The host code was stopped: it {problem[ended.cause]}")


def _host_timeout(seconds: float) -> Failure:
    message = (
        f"The host code was still running after {seconds:.3g} s and was stopped. Look for an endless loop, a wait "
        "for an endless kernel, or too many templates or autotuning configurations."
    )
    return Failure(status="timeout", message=message)


def _kernel_timeout(seconds: object) -> Failure:
    message = (
        f"The kernel was still running after {seconds:g} s and was stopped. "
        "Look for an endless loop, or a barrier that some threads never reach."
    )
    return Failure(status="timeout", message=message)


def _died(ended: Ended) -> Failure:
    how = signal.strsignal(-ended.code) if ended.code < 0 else f"exit status {ended.code}"
    hint = " Host code cannot read or write the GPU's memory through a pointer." * (
        ended.code == -signal.SIGSEGV
    )
    printed = f" It last printed: {ended.output.strip()[-500:]}" if ended.output.strip() else ""
    return Failure(status="runtime_error", message=f"The host code ended its process ({how}).{hint}{printed}")
