"""The machine-wide lock that keeps two servers from using one GPU at once."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.common.file_locks import take_lock
from harness.common.processes import Heartbeat
from harness.model.errors import MachineError

# Not TMPDIR: every user and every client's environment has to arrive at the same file.
LOCK_FOLDER = Path("/tmp")
_LULL_S = 0.05
_LONGEST_BREAK_S = 2.0


class GpuLock:
    """A file lock on one GPU. The system releases it when its holder dies, however that happens."""

    def __init__(self, uuid: str, heartbeat: Heartbeat, folder: Path = LOCK_FOLDER) -> None:
        self._path = folder / f"kernel-mcp-{uuid}.lock"
        self._heartbeat = heartbeat
        self._descriptor, self._holders, self._is_kept = -1, 0, False

    @contextlib.contextmanager
    def held(self, keep: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Hold the lock, waiting for it if need be. Blocks may overlap: it is let go when the last has ended.

        If `keep` is true on leaving, the lock stays until the process ends, as its kernel may still be
        running.
        """
        if not (self._holders or self._is_kept):
            self._descriptor = self._acquire()
        self._holders += 1
        try:
            self._heartbeat(60)
            yield
        finally:
            self._holders -= 1
            self._is_kept |= keep()
            if not (self._holders or self._is_kept):
                os.close(self._descriptor)

    @contextlib.contextmanager
    def held_for_long(self) -> Iterator[None]:
        """Hold the lock for seconds, as the jail and the sanitizers do.

        Between two such holders the others get a while to themselves. A job of hundreds of short runs would
        otherwise wait for a long holder before each.
        """
        with contextlib.ExitStack() as stack:
            if not (self._holders or self._is_kept):
                queue = self._open(self._path.with_suffix(".long"))
                stack.callback(os.close, queue)
                if not take_lock(queue, wait=False):
                    self._take(queue)
                    self._wait_for_a_lull()
            stack.enter_context(self.held())
            yield

    def _wait_for_a_lull(self) -> None:
        started = last_used = time.monotonic()
        while (now := time.monotonic()) < min(started + _LONGEST_BREAK_S, last_used + _LULL_S):
            descriptor = self._open(self._path)
            last_used = last_used if take_lock(descriptor, wait=False) else now
            os.close(descriptor)
            time.sleep(0.002)

    def _acquire(self) -> int:
        with contextlib.ExitStack() as undo:
            descriptor = self._open(self._path)
            undo.callback(os.close, descriptor)
            # The next in line holds this second lock, so a holder cannot let go and jump the queue.
            turnstile = self._open(self._path.with_suffix(".next"))
            try:
                self._take(turnstile)
                self._take(descriptor)
            finally:
                os.close(turnstile)
            undo.pop_all()
        return descriptor

    def _take(self, descriptor: int) -> None:
        if not take_lock(descriptor, wait=False):
            self._heartbeat(math.inf)
            take_lock(descriptor)

    def _open(self, path: Path) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW
        try:
            # In /tmp, O_CREAT is refused on another user's file even though reading it is allowed.
            with contextlib.suppress(FileExistsError):
                descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(descriptor, 0o444)
                return descriptor
            return os.open(path, flags)
        except OSError as error:
            raise MachineError(f"Cannot open the GPU lock {path}: {error.strerror}.") from error
