"""The worker's side of the reference's process."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from multiprocessing.connection import Connection

from harness.backends.sharing import SharedMemory
from harness.common.processes import kill_tree, python_command, python_environment
from harness.model.errors import MachineError
from harness.seeded.messages import Answered, WorkshopCall


class ProcessEnded(Exception):
    """The reference's process died. The text says how."""


class ReferenceProcess:
    """A child that imports PyTorch at once, and leaves the GPU alone except during a call.

    It is in the worker's process group, and so dies with it.
    """

    def __init__(self, memory: SharedMemory) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), memory.torch_device, memory.mapper]
            self._process = subprocess.Popen(
                [*python_command("harness.seeded.inside.main"), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(theirs.fileno(),),
                env=python_environment(),
            )
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._greeting: Answered | None = None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def await_start(self) -> None:
        """Wait until PyTorch is imported, and raise the error if it cannot be."""
        try:
            self._greeting = self._greeting or self._receive()
        except ProcessEnded as ended:
            raise MachineError(f"The reference's process ended as it started ({ended}).") from None
        if self._greeting.error:
            raise self._greeting.error(self._greeting.value)

    def call(self, request: WorkshopCall, descriptors: Sequence[int]) -> Answered:
        with contextlib.suppress(OSError):  # Its end is reported below.
            socket.send_fds(self._socket, [b"\0"], descriptors)
            self._connection.send(request)
        answered = self._receive()
        if answered.is_lost:
            self.stop()
        return answered

    def stop(self) -> None:
        if self.is_alive:
            kill_tree(self._process.pid)
        self._process.wait()
        self._socket.close()
        self._connection.close()

    def _receive(self) -> Answered:
        try:
            answered: Answered = self._connection.recv()
        except (OSError, EOFError):
            code = self._process.wait()
            self.stop()
            raise ProcessEnded(signal.strsignal(-code) if code < 0 else f"exit code {code}") from None
        return answered
