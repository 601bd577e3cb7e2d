"""The supervisor's side of one worker process.

Jobs go to the worker as pickles. Replies come back as JSON, because a worker handles untrusted
source and kernels and must not be able to run code in the server.
"""

import contextlib
import json
import math
import os
import pickle
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

from harness.common.activity import Activity
from harness.common.processes import PREFIX_VARIABLE, Heartbeat, kill_tree, python_command, python_environment
from harness.model import errors
from harness.model.errors import MachineError
from harness.model.frozen import Frozen
from harness.workers.watch import JobWatch, WorkerDied

__all__ = ["HEARTBEAT_INTERVAL_S", "NICENESS", "Job", "Reply", "Worker", "WorkerDied"]

Reply = TypeVar("Reply", bound=Frozen)
Reply_co = TypeVar("Reply_co", bound=Frozen, covariant=True)

_FIRST_SIGN_S = 120.0
NICENESS = 8
"""Workers run at low priority, so that the server answers while every core is busy.

That skews no ranking, as no time that ranks is measured on the host.
"""
HEARTBEAT_INTERVAL_S = 1.0


class Job(Protocol[Reply_co]):
    """A picklable piece of work for a worker."""

    def run(self, resource: Any) -> Reply_co:
        """Do the work, in the worker. `resource` is what the worker's `setup` returned."""


class Worker:
    """A worker process. It starts at once, sets itself up in the background, and runs one job at a time."""

    def __init__(self, setup: Callable[[Heartbeat], object], niceness: int = NICENESS) -> None:
        self._temporary, self._prefix = Path(tempfile.gettempdir()), f"kernel-mcp-{secrets.token_hex(6)}_"
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                [*python_command("harness.workers.main"), str(theirs.fileno()), str(lifeline)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # The server's own stdout carries JSON-RPC and nothing else.
                pass_fds=(theirs.fileno(), lifeline),
                env=python_environment() | {PREFIX_VARIABLE: self._prefix},
                process_group=0,  # Not a session: Linux would give that as much CPU as the whole server.
            )
        except BaseException as error:
            ours.close()
            os.close(self._lifeline)
            if isinstance(error, OSError):
                raise MachineError(f"Cannot start a worker process: {error.strerror}.") from error
            raise
        finally:
            theirs.close()
            os.close(lifeline)
        self._connection = Connection(ours.detach())
        self._stopping = threading.Lock()
        self._stopped = False
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, os.nice(0) + niceness)
        with contextlib.suppress(OSError):  # A worker that died this early is reported by `call`.
            self._connection.send_bytes(pickle.dumps(setup))

    @property
    def is_alive(self) -> bool:
        return not self._stopped and self._process.poll() is None

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run a job and return its reply. Raises the job's error, or `WorkerDied`.

        A worker that dies in a task's own Python gives a `TaskError` instead, which names that code.
        """
        watch = JobWatch(_FIRST_SIGN_S)
        try:
            self._connection.send_bytes(pickle.dumps(job))
            message = self._await_reply(watch)
        except (OSError, EOFError) as error:
            if self._stopped:  # We stopped it, so what it was running is not to blame.
                watch.note(None)
            self.stop()
            code = self._process.returncode
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise watch.blame(how) from error
        finally:
            watch.note(None)
        if message["lost"]:
            self.stop()
        if "error" in message:
            kind = getattr(errors, message["error"], MachineError)
            raise kind(message["message"])
        return reply_type.model_validate_json(message["reply"])

    def _await_reply(self, watch: JobWatch) -> dict[str, Any]:
        """Wait for the job's reply, stopping the worker if it is silent for longer than it announced."""
        while True:
            while not self._connection.poll(watch.wait_s):
                if watch.is_overdue():
                    self.stop()
                    raise watch.blame(None)
            message: dict[str, Any] = json.loads(self._connection.recv_bytes())
            if "activity" in message:
                watch.note(message["activity"] and Activity(**message["activity"]))
            elif "heartbeat" in message:
                seconds = message["heartbeat"]
                watch.expect(math.inf if seconds is None else seconds + 2 * HEARTBEAT_INTERVAL_S)
            else:
                return message

    def stop(self) -> None:
        """Kill the worker. This is safe from any thread, and a call in progress ends with `WorkerDied`."""
        with self._stopping:
            if self._stopped:
                return
            self._stopped = True
            if self._process.poll() is None:
                kill_tree(self._process.pid)
            os.close(self._lifeline)
            self._process.wait()
            for folder in self._temporary.glob(f"{self._prefix}*"):
                shutil.rmtree(folder, ignore_errors=True)

    def __del__(self) -> None:
        # The connection closes itself here too. Closing it in `stop` could pull it from under a reader.
        if hasattr(self, "_stopped"):
            self.stop()
