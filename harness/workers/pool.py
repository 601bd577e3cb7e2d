"""A warm worker, replaced when it dies, with a spare where starting one is slow."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from harness.common.processes import Heartbeat
from harness.model.errors import MachineError
from harness.workers.process import NICENESS, Job, Reply, Worker

Setup = Callable[[Heartbeat], object]
Preparation = Callable[[Any], None]
"""What a spare does, with what its setup returned, before it is given a job."""


def _set_up(setup: Setup, preparation: Preparation, heartbeat: Heartbeat) -> object:
    preparation(resource := setup(heartbeat))
    return resource


def _prepared(setup: Setup, preparation: Preparation | None) -> Setup:
    return functools.partial(_set_up, setup, preparation) if preparation else setup


class Pool:
    """Runs jobs in local worker processes: a long-lived warm one, or a fresh one for a single job."""

    def __init__(self, setup: Setup, *, keep_spare: bool = False, niceness: int = NICENESS) -> None:
        self._setup, self._niceness, self._keep_spare = setup, niceness, keep_spare
        self._spare_setup = setup
        self._turn = threading.Lock()
        self._state = threading.RLock()
        self._warm: Worker | None = None
        self._spares: dict[type | None, Worker] = {}
        """Each is kept for one class of job, or with None for any."""
        self._fresh: set[Worker] = set()
        self._closed = False

    def warm_up(self) -> Worker:
        """Return the warm worker, starting one if none is alive."""
        with self._state:
            if self._warm is None or not self._warm.is_alive:
                self._warm = self._take(None)
                self._keep(None, self._spare_setup)
            return self._warm

    def prepare_spares(self, preparation: Preparation | None) -> None:
        """Have each spare that is started from now on do this while it waits."""
        self._spare_setup = _prepared(self._setup, preparation)

    def expect(self, kind: type | None, preparation: Preparation | None) -> None:
        """Have a worker ready for a `call_fresh` with a job of this class, or of any, if spares are kept."""
        self._keep(kind, _prepared(self._setup, preparation))

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in the warm worker, after those that came before it."""
        with self._turn:
            return self.warm_up().call(job, reply_type)

    def call_fresh(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in a new worker that is used for nothing else.

        Opening a GPU holds it up. So the next spare starts after this job, or after the next if this `has_sequel`.
        A spare that has seconds of preparing to do starts at once.
        """
        with self._state:
            worker = self._take(type(job))
            self._fresh.add(worker)
            if self._spare_setup is not self._setup:
                self._keep(None, self._spare_setup)
        try:
            return worker.call(job, reply_type)
        finally:
            worker.stop()
            with self._state:
                self._fresh.discard(worker)
                if not getattr(job, "has_sequel", False):
                    self._keep(None, self._spare_setup)

    def close(self) -> None:
        with self._state:
            self._closed = True
            for worker in (self._warm, *self._spares.values(), *self._fresh):
                if worker:
                    worker.stop()

    def _keep(self, kind: type | None, setup: Setup) -> None:
        with self._state:
            spare = self._spares.get(kind)
            if self._keep_spare and not self._closed and not (spare and spare.is_alive):
                self._spares[kind] = Worker(setup, self._niceness)

    def _take(self, kind: type | None) -> Worker:
        """Return an unused worker: the spare for this class of job, or the one for any, or else a new one."""
        if self._closed:
            raise MachineError("The server is shutting down.")
        for key in (kind, None):
            if (worker := self._spares.pop(key, None)) and worker.is_alive:
                return worker
        return Worker(self._setup, self._niceness)
