"""Runs untrusted programs with one writable folder, no network, and limits on what they use.

The jail is made of Landlock, a seccomp allow-list and a warden process. It needs no privileges or namespaces.
"""

import contextlib
import dataclasses
import functools
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.common.processes import temporary_folder
from harness.model.errors import MachineError
from harness.sandbox import paths, seccomp
from harness.sandbox.order import Ended, Limits, Order, encode
from harness.sandbox.paths import python_folders
from harness.sandbox.ruleset import landlock_version

__all__ = ["Ended", "Jail", "Limits", "Running", "python_folders", "why_no_jail"]

MIN_LANDLOCK_VERSION = 3
"""The first that governs truncating a file."""
_START_WARDEN = "import sys; sys.path.append(sys.argv[1]); from harness.sandbox.warden import main; main()"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")

Escort = Callable[[Callable[[float], bool]], object]
"""Runs beside a jail. It is given a function that waits so many seconds, and says whether the jail has ended."""


@dataclass(frozen=True)
class Jail:
    """A place to run commands. It can read the system's programs and this Python's packages."""

    folder: Path
    """The one writable folder. It is also the working directory, HOME and TMPDIR."""
    read: Sequence[Path] = ()
    """More folders or files that it may read and execute."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to a minimal environment. This process's own is not passed on."""
    has_gpu: bool = False
    is_confined: bool = True
    """If false, there are only the limits and the clean-up."""

    def run(self, command: Sequence[str], limits: Limits, escort: Escort | None = None) -> Ended:
        """Run a command, and return once every process of the jail is dead.

        When the first process exits, the rest are killed. A command that cannot be started exits with 127.
        If an `escort` returns before the jail ends, the jail is out of time.
        Raises `MachineError` if the jail itself fails.
        """
        return self._start(self._order(command, limits)).finish(escort=escort)

    def start_ahead(self, command: Sequence[str], most: Limits) -> "Running":
        """Start a command of our own, which must read a byte of its standard input before it runs other code.

        It gets the byte from `Running.finish`, whose limits may not allow larger files than `most`. Until then its
        memory and disk are not polled, and it is killed after `most.seconds`.
        """
        return self._start(dataclasses.replace(self._order(command, most), waits=True))

    def _start(self, order: Order) -> "Running":
        if self.is_confined and (reason := why_no_jail()):
            raise MachineError(reason)
        return Running(order)

    def _order(self, command: Sequence[str], limits: Limits) -> Order:
        if not command:
            raise ValueError("The command is empty.")
        folder = self.folder.resolve()
        return Order(
            command=[os.fspath(word) for word in command],
            folder=str(folder),
            environment=_minimal_environment(folder, self.has_gpu) | dict(self.environment),
            limits=limits,
            is_confined=self.is_confined,
            has_gpu=self.has_gpu,
            grants=paths.grants(folder, self.read, self.has_gpu) if self.is_confined else [],
        )


@functools.cache
def why_no_jail() -> str | None:
    """Return None if a jail can be made on this machine, or else the cause and the fix."""
    if (version := landlock_version()) < MIN_LANDLOCK_VERSION:
        return (
            f"The jail needs Landlock version {MIN_LANDLOCK_VERSION}, and this kernel offers {version or 'none'}. "
            "Use Linux 6.2 or later with Landlock enabled, in a container that allows its system calls."
        )
    try:
        seccomp.library()
    except OSError:
        return "The jail needs libseccomp.so.2, which is not installed. Install libseccomp2 or libseccomp."
    if not Path("/proc/thread-self/children").exists():
        return "The jail needs /proc to list a process's children. Use a kernel with CONFIG_PROC_CHILDREN."
    with temporary_folder() as folder:
        limits = Limits(seconds=60, memory_bytes=1 << 28, disk_bytes=1 << 20, processes=4)
        try:
            ended = Running(Jail(Path(folder))._order([sys.executable, "-S", "-c", ""], limits)).finish()
        except MachineError as error:
            return f"{error} Use a host or container that allows seccomp filters with a listener."
    if ended.code:
        return (
            f"Python does not start in the jail (status {ended.code}: {ended.output.strip()[-300:]}). "
            "Use a Python whose libraries are under its own prefix or the system's."
        )
    return None


def _minimal_environment(folder: Path, has_gpu: bool) -> dict[str, str]:
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *_SYSTEM_PATH]),
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "LC_ALL": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": os.pathsep.join(map(str, python_folders())),
    }
    # Without a GPU, only those that the interpreter itself may need.
    libraries = [path for path in paths.library_folders() if has_gpu or path.is_relative_to(sys.base_prefix)]
    if libraries:
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    return environment


class Running:
    """A started warden, with its jail. It is started without forking this process, which may have a CUDA context."""

    def __init__(self, order: Order) -> None:
        try:
            self._warden = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START_WARDEN, str(Path(__file__).resolve().parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        except OSError as error:
            raise MachineError(f"Cannot start the jail: {error}. Free some memory or processes.") from error
        assert self._warden.stdin is not None
        assert self._warden.stdout is not None
        self._input, self._output = self._warden.stdin, self._warden.stdout
        self._ending = select.poll()
        self._ending.register(self._output, select.POLLIN)
        self._send(order)

    def ends_within(self, seconds: float) -> bool:
        return bool(self._ending.poll(1000 * seconds))

    def finish(self, limits: Limits | None = None, escort: Escort | None = None) -> Ended:
        """Return as `Jail.run` does. A command that waits is first let go on, under `limits`."""
        try:
            if limits:
                self._send(limits)
            if escort:
                escort(self.ends_within)
                if not self.ends_within(0):
                    return Ended("time", -signal.SIGKILL, "")
            reply = self._output.read().decode(errors="replace").strip()
        finally:
            self.close()
        last_line = reply.rpartition("\n")[2]
        if (code := self._warden.returncode) or not last_line:
            raise MachineError(f"The jail's warden failed: {last_line or f'status {code}'}.")
        return Ended(**json.loads(last_line))

    def close(self) -> None:
        """Kill the jail, if it has not ended, and return once all of it is dead."""
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._warden.wait()
        self._output.close()

    def _send(self, message: Order | Limits) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.write(encode(message))
            self._input.flush()
