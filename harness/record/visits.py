"""Sets a candidate up in a jail, runs the jailed process, and says what went wrong in it."""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field, ValidationError

from harness.compile.languages import split_files
from harness.compile.nvcc import NoNvccBuild, Nvcc
from harness.model.artifact import HostCode
from harness.model.bench import ORDER
from harness.model.device import arch_number
from harness.model.failure import Failure
from harness.record.inside.entry import BUILT, GO, READY, REPORT, SOURCES
from harness.record.native import find_nvcc
from harness.sandbox.jail import Ended, Escort, Jail, Limits

if TYPE_CHECKING:
    from harness.record.feed import Feed

MEMORY_BYTES = 16 << 30
DISK_BYTES = 2 << 30
"""What it may write, beside room for the cases' own data."""
PROCESSES = 512
_START_S = 240.0
_LONGEST_WAIT_S = 86400.0
_REPORT_BYTES = 4 << 20
_START = "from harness.record.inside.main import main; main()"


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


@dataclass(frozen=True)
class Cell:
    """A jail's folder, with one candidate's files and libraries in it."""

    folder: Path
    host: HostCode
    files: Sequence[str]
    arch: str
    include_dirs: Sequence[Path]
    feed: "Feed"

    @classmethod
    @contextlib.contextmanager
    def of(cls, source: str, host: HostCode, arch: str, include_dirs: Sequence[Path]) -> Iterator["Cell"]:
        """Give a new folder that nothing else has used, and remove it afterwards."""
        from harness.record.feed import Feed  # It loads NumPy, which a server starts without.

        files = split_files(source)
        with tempfile.TemporaryDirectory(prefix="kernel-mcp-", ignore_cleanup_errors=True) as name:
            folder = Path(name).resolve()
            (folder / BUILT).mkdir()
            for file, text in files.items():
                (folder / SOURCES / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / SOURCES / file).write_text(text, encoding="utf-8")
            for file, content in host.built.items():
                (folder / BUILT / file).write_bytes(content)
            with contextlib.ExitStack() as pipes:
                yield cls(folder, host, list(files), arch, include_dirs, Feed(folder, pipes))

    def run(
        self,
        command: Sequence[str],
        seconds: float,
        *,
        gpu: Mapping[str, str] | None = None,
        data_bytes: int = 0,
        read: Sequence[Path] = (),
        escort: Escort | None = None,
    ) -> tuple[Ended, Failure | None]:
        """Run a command in the jail, and return its end and any limit that it passed.

        `gpu` is the environment that selects the GPU, for a command that may use one. An `escort` keeps the time.
        """
        toolkit, environment = _toolkit()
        number = arch_number(self.arch)
        environment |= {
            "CPATH": os.pathsep.join(map(str, self.include_dirs)),
            "TORCH_CUDA_ARCH_LIST": f"{number // 10}.{number % 10}{'a' * self.arch.endswith('a')}",
            "TORCH_EXTENSIONS_DIR": str(self.folder / "extensions"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TRITON_CACHE_AUTOTUNING": "1",
            "MAX_JOBS": "4",
            "OMP_NUM_THREADS": "4",
            "OPENBLAS_NUM_THREADS": "1",
            **(gpu or {"CUDA_VISIBLE_DEVICES": ""}),
        }
        limits = Limits(seconds, MEMORY_BYTES, DISK_BYTES + data_bytes, PROCESSES)
        jail = Jail(
            self.folder, [*toolkit, *self.include_dirs, *read], environment, bool(gpu), self.host.is_confined
        )
        ended = jail.run(command, replace(limits, seconds=_LONGEST_WAIT_S) if escort else limits, escort)
        return ended, _limit_passed(ended, limits)

    def visit(
        self,
        order: Mapping[str, object],
        seconds: float,
        gpu: Mapping[str, str] | None = None,
        data_bytes: int = 0,
        read: Sequence[Path] = (),
        borrow: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> Report:
        """Have the jailed process carry out an order. `borrow` holds the device, from when it is needed to the end."""
        host = self.host
        order = {"language": host.language, "parameters": host.parameters, "files": self.files, **order}
        (self.folder / ORDER).write_text(json.dumps({"host_s": host.limit_s, **order}))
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

            command = [sys.executable, "-P", "-c", _START]
            ended, failure = self.run(
                command,
                seconds,
                gpu=gpu,
                data_bytes=data_bytes,
                read=read,
                escort=escort if "scenes" in order else None,
            )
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


def _toolkit() -> tuple[list[Path], dict[str, str]]:
    """Return nvcc's folders, and the environment that leads PyTorch and CuPy to it."""
    try:
        nvcc: Nvcc = find_nvcc()
    except NoNvccBuild:
        return [], {}
    ninja = [Path(found).parent] if (found := shutil.which("ninja")) else []
    folders = [
        nvcc.program.parent,
        Path(sys.executable).parent,
        nvcc.gcc.parent,
        *ninja,
        *os.defpath.split(":"),
    ]
    home = str(nvcc.program.parents[1])
    return nvcc.installed_folders(), {
        "CUDA_HOME": home,
        "CUDA_PATH": home,
        "PATH": ":".join(map(str, folders)),
    }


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
