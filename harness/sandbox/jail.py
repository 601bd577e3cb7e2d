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
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.errors import MachineError
from harness.sandbox import paths, seccomp
from harness.sandbox.order import Ended, Limits, Order
from harness.sandbox.paths import python_folders
from harness.sandbox.ruleset import landlock_version

__all__ = ["Ended", "Jail", "Limits", "python_folders", "why_no_jail"]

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
        if self.is_confined and (reason := why_no_jail()):
            raise MachineError(reason)
        return _run_warden(self._order(command, limits), escort)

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
    with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as folder:
        limits = Limits(seconds=60, memory_bytes=1 << 28, disk_bytes=1 << 20, processes=4)
        try:
            ended = _run_warden(Jail(Path(folder))._order([sys.executable, "-S", "-c", ""], limits))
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


def _run_warden(order: Order, escort: Escort | None = None) -> Ended:
    """Start a warden, without forking this process, which may have threads and a CUDA context."""
    try:
        warden = subprocess.Popen(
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
    assert warden.stdin is not None
    assert warden.stdout is not None
    try:
        with contextlib.suppress(BrokenPipeError):
            warden.stdin.write(json.dumps(dataclasses.asdict(order)).encode() + b"\n")
            warden.stdin.flush()
        if escort:
            ending = select.poll()
            ending.register(warden.stdout, select.POLLIN)
            escort(lambda seconds: bool(ending.poll(1000 * seconds)))
            if not ending.poll(0):
                return Ended("time", -signal.SIGKILL, "")
        reply = warden.stdout.read().decode(errors="replace").strip()
    finally:
        with contextlib.suppress(BrokenPipeError):
            warden.stdin.close()  # If we were interrupted, this tells the warden to kill the jail.
        warden.wait()
        warden.stdout.close()
    last_line = reply.rpartition("\n")[2]
    if warden.returncode or not last_line:
        raise MachineError(f"The jail's warden failed: {last_line or f'status {warden.returncode}'}.")
    return Ended(**json.loads(last_line))
