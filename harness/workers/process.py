"""The supervisor's side of one worker process.

Jobs go to the worker as pickles. Replies come back as JSON, because a worker handles untrusted
source and kernels and must not be able to run code in the server.
"""

import contextlib
import json
import os
import pickle
import signal
import site
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

from harness import errors
from harness.device import Pulse
from harness.errors import MachineError
from harness.frozen import Frozen

Reply = TypeVar("Reply", bound=Frozen)
Reply_co = TypeVar("Reply_co", bound=Frozen, covariant=True)

_FIRST_SIGN_S = 120.0
_NICENESS = 8
"""So that the server answers while every core is at work. No time that ranks is taken on the host."""
PULSE_INTERVAL_S = 1.0


class Job(Protocol[Reply_co]):
    def run(self, resource: Any) -> Reply_co:
        """Runs in the worker, on what its `setup` returned."""


class WorkerDied(MachineError):
    """The worker crashed, was killed or stopped answering."""


class Worker:
    """Starts at once and sets itself up in the background. One job at a time."""

    def __init__(self, setup: Callable[[Pulse], object]) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                [*python_command("harness.workers.main"), str(theirs.fileno()), str(lifeline)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # The server's own stdout carries JSON-RPC and nothing else.
                pass_fds=(theirs.fileno(), lifeline),
                env=python_environment(),
                process_group=0,  # Not a session: Linux would give that as much CPU as the whole server.
            )
        except OSError as error:
            ours.close()
            os.close(self._lifeline)
            raise MachineError(f"Cannot start a worker process: {error.strerror}.") from error
        finally:
            theirs.close()
            os.close(lifeline)
        self._connection = Connection(ours.detach())
        self._stopping = threading.Lock()
        self._stopped = False
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, os.nice(0) + _NICENESS)
        with contextlib.suppress(OSError):  # A worker that died this early is reported by `call`.
            self._connection.send_bytes(pickle.dumps(setup))

    @property
    def is_alive(self) -> bool:
        return not self._stopped and self._process.poll() is None

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        try:
            self._connection.send_bytes(pickle.dumps(job))
            message = self._await_reply()
        except (OSError, EOFError) as error:
            self.stop()
            code = self._process.returncode
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerDied(f"A worker process ended unexpectedly ({how}).") from error
        if message["lost"]:
            self.stop()
        if "error" in message:
            kind = getattr(errors, message["error"], MachineError)
            raise kind(message["message"])
        return reply_type.model_validate_json(message["reply"])

    def _await_reply(self) -> dict[str, Any]:
        patience: float | None = _FIRST_SIGN_S
        while self._connection.poll(patience):
            message: dict[str, Any] = json.loads(self._connection.recv_bytes())
            if "pulse" not in message:
                return message
            patience = None if message["pulse"] is None else message["pulse"] + 2 * PULSE_INTERVAL_S
        self.stop()
        raise WorkerDied(f"A worker process gave no sign of life for {patience:.0f} s and was stopped.")

    def stop(self) -> None:
        """Safe from any thread; a call in progress ends with `WorkerDied`."""
        with self._stopping:
            if self._stopped:
                return
            self._stopped = True
            if self._process.poll() is None:
                kill_tree(self._process.pid)
            os.close(self._lifeline)
            self._process.wait()

    def __del__(self) -> None:
        # The connection closes itself here too. Closing it in `stop` could pull it from under a reader.
        if hasattr(self, "_stopped"):
            self.stop()


def python_command(module: str) -> list[str]:
    # -P keeps the working directory off the path: a user's own harness.py may be there.
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    """This process's environment, with the packages importable when they run from a checkout."""
    root = str(Path(__file__).resolve().parents[2])
    environment = dict(os.environ)
    if root not in (str(Path(folder).resolve()) for folder in site.getsitepackages()):
        others = [
            path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", root)
        ]
        environment["PYTHONPATH"] = os.pathsep.join([root, *others])
    return environment


def kill_tree(pid: int) -> None:
    """Kills a child of ours and its descendants, even those that left its process group."""
    children: list[str] = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(int(child))
