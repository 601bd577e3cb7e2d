"""Finding, starting and stopping the processes that we run."""

import contextlib
import os
import shutil
import signal
import site
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.common.bytecode import bytecode_folder

PREFIX_VARIABLE = "KERNEL_MCP_WORKER_PREFIX"


def temporary_folder(*, ignore_cleanup_errors: bool = False) -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder. If this is a worker and it is killed, its supervisor removes the folder."""
    prefix = os.environ.get(PREFIX_VARIABLE, "kernel-mcp-")
    return tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=ignore_cleanup_errors)


def python_command(module: str) -> list[str]:
    """Return the command that runs a module with this interpreter."""
    # -P keeps the working directory off the path: a user's own harness.py may be there.
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    """Return this process's environment, with our packages importable when they run from a checkout.

    It lets a process add to the cache of bytecode, so it is not for a jail.
    """
    root = str(Path(__file__).resolve().parents[2])
    environment = dict(os.environ)
    if root not in (str(Path(folder).resolve()) for folder in site.getsitepackages()):
        others = [
            path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", root)
        ]
        environment["PYTHONPATH"] = os.pathsep.join([root, *others])
    if cache := bytecode_folder():
        environment |= {"PYTHONPYCACHEPREFIX": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    return environment


def kill_tree(pid: int) -> None:
    """Kill a child of ours and its descendants, even those that left its process group."""
    children: list[str] = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(int(child))


Heartbeat = Callable[[float], None]
"""Tells the supervisor to expect the next sign of life within so many seconds."""


def find_tool(name: str) -> str | None:
    """Return the path of a program on PATH or in a CUDA toolkit's bin folder, if there is one."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    return shutil.which(name, path=os.pathsep.join(folders))
