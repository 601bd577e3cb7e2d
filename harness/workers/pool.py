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


class Pool:
    """Runs jobs in local worker processes: a long-lived warm one, or a fresh one for a single job."""

    def __init__(self, setup: Setup, *, keep_spare: bool = False, niceness: int = NICENESS) -> None:
        self._setup, self._niceness, self._keep_spare = setup, niceness, keep_spare
        self._spare_setup = setup
        self._turn = threading.Lock()
        self._state = threading.RLock()
        self._warm: Worker | None = None
        self._spares: list[Worker] = []
        self._fresh: set[Worker] = set()
        self._closed = False

    def warm_up(self) -> Worker:
        """Return the warm worker, starting one if none is alive."""
        with self._state:
            if self._warm is None or not self._warm.is_alive:
                self._warm = self._take()
            return self._warm

    def prepare_spares(self, preparation: Preparation | None) -> None:
        """Have each spare that is started from now on do this while it waits."""
        self._spare_setup = (
            functools.partial(_set_up, self._setup, preparation) if preparation else self._setup
        )

    def expect(self, jobs: int) -> None:
        """Start workers now for so many calls of `call_fresh` that are about to come, if spares are kept."""
        with self._state:
            if self._keep_spare and not self._closed:
                missing = jobs - len(self._spares)
                self._spares += [Worker(self._spare_setup, self._niceness) for _ in range(missing)]

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in the warm worker, after those that came before it."""
        with self._turn:
            return self.warm_up().call(job, reply_type)

    def call_fresh(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in a new worker that is used for nothing else."""
        with self._state:
            worker = self._take()
            self._fresh.add(worker)
        try:
            return worker.call(job, reply_type)
        finally:
            worker.stop()
            with self._state:
                self._fresh.discard(worker)

    def close(self) -> None:
        with self._state:
            self._closed = True
            for worker in (self._warm, *self._spares, *self._fresh):
                if worker:
                    worker.stop()

    def _take(self) -> Worker:
        """Return an unused worker, the oldest spare if one is alive, and see that another is on its way."""
        if self._closed:
            raise MachineError("The server is shutting down.")
        alive = [each for each in self._spares if each.is_alive]
        worker, *self._spares = alive or [Worker(self._setup, self._niceness)]
        self.expect(1)
        return worker
