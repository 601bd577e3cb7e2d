"""The worker's side: set up once, then answer jobs until the supervisor goes away."""

import fcntl
import json
import math
import os
import pickle
import select
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection

from harness.common.activity import Activity, listening
from harness.model.errors import HarnessError, MachineError
from harness.workers.process import HEARTBEAT_INTERVAL_S


class _Heartbeat:
    """Tells the supervisor how long to wait for the next sign of life, without repeating itself too often."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.forget()

    def forget(self) -> None:
        """Forget the last heartbeat, so that the next one is always sent."""
        self._seconds, self._sent = 0.0, 0.0

    def __call__(self, seconds: float) -> None:
        now = time.monotonic()
        if seconds != self._seconds or now - self._sent > HEARTBEAT_INTERVAL_S:
            self._seconds, self._sent = seconds, now
            self._connection.send_bytes(
                json.dumps({"heartbeat": None if math.isinf(seconds) else seconds}).encode()
            )


def _die_with_supervisor(lifeline: int) -> None:
    """Have the operating system kill this process group when the pipe's other end closes.

    It needs no thread here and no help from the supervisor, so it works in the middle of a driver call and
    after `kill -9`.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(0)


def _describe(error: Exception) -> dict[str, object]:
    """Turn an error into a message for the supervisor. An unexpected one has its details logged, not sent."""
    if not isinstance(error, HarnessError):
        traceback.print_exception(error)
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        error = MachineError(f"A worker failed ({cause}). The server's log has the details.")
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == HarnessError.__module__)
    return {"error": kind.__name__, "message": str(error)}


def serve(connection: Connection) -> None:
    """Run the setup that the supervisor sends first, and then answer its jobs one at a time."""
    heartbeat = _Heartbeat(connection)

    def announce(activity: Activity | None) -> None:
        connection.send_bytes(json.dumps({"activity": activity and vars(activity)}).encode())

    resource, broken = None, None
    try:
        resource = pickle.loads(connection.recv_bytes())(heartbeat)
    except Exception as error:
        broken = _describe(error) | {"lost": True}
    while True:
        request = connection.recv_bytes()
        heartbeat.forget()
        try:
            with listening(announce):
                message = broken or {"reply": pickle.loads(request).run(resource).model_dump_json()}
        except Exception as error:
            message = _describe(error)
        getattr(resource, "end_job", lambda: None)()
        connection.send_bytes(json.dumps({"lost": getattr(resource, "lost", False)} | message).encode())


if __name__ == "__main__":
    _die_with_supervisor(int(sys.argv[2]))
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
