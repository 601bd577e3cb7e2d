"""A server's devices: a pool of workers for each, grouped by model, and shared fairly among agents."""

import contextlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from harness.model.device import DeviceInfo, Model, model_of
from harness.model.errors import MachineError
from harness.workers.context import Describe
from harness.workers.fair_queue import FairQueue
from harness.workers.pool import Pool, Preparation
from harness.workers.process import Job, Reply

_log = logging.getLogger(__name__)
_FRESH_WORKERS = 4
"""How many may run on one device at once. Locking and audits are mostly host work, so a few can overlap."""
_TRIES = 3


class Workers(Protocol):
    """One device's workers.

    A job runs whole in one worker, so all that it compares is measured on one GPU.
    """

    def warm_up(self) -> object:
        """Start a worker, if none is running. Raises `NodeLost` if there is nowhere to run one yet."""

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in the long-lived worker."""

    def call_fresh(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in a new worker that is used for nothing else."""

    def close(self) -> None: ...


class NodeLost(MachineError):
    """The machine that had the job is gone, which says nothing of the kernel."""


class _Group:
    """The devices of one model, any of which can take a job."""

    def __init__(self, info: DeviceInfo, pools: Sequence[Workers]) -> None:
        self.info, self.count = info, len(pools)
        self._warm, self._fresh = FairQueue(pools), FairQueue([*pools] * _FRESH_WORKERS)

    def call(self, agent: str, job: Job[Reply], reply_type: type[Reply], *, fresh: bool) -> Reply:
        """Run a job when it is the agent's turn, and again on another pool if its node is lost."""
        for _ in range(_TRIES):
            with (self._fresh if fresh else self._warm).turn(agent) as pool:
                try:
                    return (pool.call_fresh if fresh else pool.call)(job, reply_type)
                except NodeLost as error:
                    _log.warning("%s Its job is run again.", error)
                    self._warm.withdraw(pool)
                    self._fresh.withdraw(pool)
                    threading.Thread(target=self._revive, args=[pool], daemon=True).start()
        raise MachineError(f"The job lost its node {_TRIES} times. The operator can check the cluster.")

    def _revive(self, pool: Workers) -> None:
        """Wait until a pool whose node was lost has a worker again, and put it back in the queues."""
        with contextlib.suppress(MachineError):  # Any other fault is for the next job to report.
            while True:
                with contextlib.suppress(NodeLost):
                    pool.warm_up()
                    break
        self._warm.restore(pool)
        self._fresh.restore(pool)


class Fleet:
    """All of a server's devices. Their pools are opened on first use."""

    def __init__(self, open_pools: Callable[[], Sequence[Workers]]) -> None:
        self._open_pools = open_pools
        self._pools: Sequence[Workers] = ()
        self._groups: dict[Model, _Group] = {}
        self._opening, self._grouping = threading.Lock(), threading.Lock()
        self._closed = False

    @property
    def pools(self) -> Sequence[Workers]:
        with self._opening:
            if self._closed:
                raise MachineError("The server is shutting down.")
            self._pools = self._pools or self._open_pools()
            return self._pools

    def warm_up(self) -> None:
        """Start each local device's worker. Raises `MachineError` once the fleet is closed."""
        for pool in self.pools:
            if isinstance(pool, Pool):  # A cluster's workers start themselves.
                pool.warm_up()

    def prepare_spares(self, preparation: Preparation | None) -> None:
        """Have each local spare that is started from now on do this while it waits."""
        for pool in self.pools:
            if isinstance(pool, Pool):
                pool.prepare_spares(preparation)

    def expect(self, kind: type | None, preparation: Preparation | None) -> None:
        """Start a worker for a fresh job of this class that is to come, if it is known which pool gets it."""
        match self.pools:
            case [Pool() as pool]:
                pool.expect(kind, preparation)

    def close(self) -> None:
        with self._opening:
            self._closed = True
            for pool in self._pools:
                pool.close()

    def group(self, model: Model | None) -> _Group:
        """Return the devices of that model if there are any, or else those of the commonest model."""
        with self._grouping:
            if not self._groups:
                self._groups = _grouped(self.pools)
        return self._groups[model] if model in self._groups else next(iter(self._groups.values()))


def _grouped(pools: Sequence[Workers]) -> dict[Model, _Group]:
    with ThreadPoolExecutor(len(pools)) as threads:
        infos = list(threads.map(lambda pool: pool.call(Describe(), DeviceInfo), pools))
    members: dict[Model, list[int]] = {}
    for number, info in enumerate(infos):
        members.setdefault(model_of(info), []).append(number)
    ordered = sorted(members.items(), key=lambda item: -len(item[1]))
    if len(ordered) > 1:
        _log.warning("The devices differ. New sessions use the commonest model, %s.", ordered[0][0][0])
    return {model: _Group(infos[own[0]], [pools[number] for number in own]) for model, own in ordered}


@dataclass(frozen=True)
class DeviceQueue:
    """Runs one agent's jobs on the devices of one model, taking turns with other agents."""

    fleet: Fleet
    agent: str = ""
    model: Model | None = None

    @property
    def info(self) -> DeviceInfo:
        return self.fleet.group(self.model).info

    @property
    def count(self) -> int:
        """How many devices serve this queue."""
        return self.fleet.group(self.model).count

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in a device's long-lived worker."""
        return self.fleet.group(self.model).call(self.agent, job, reply_type, fresh=False)

    def call_fresh(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        """Run the job in a new worker that is used for nothing else."""
        return self.fleet.group(self.model).call(self.agent, job, reply_type, fresh=True)
