"""What a device worker holds while it runs jobs, and how a pool of such workers is made."""

import functools
from dataclasses import dataclass

from harness.backends.choice import open_device
from harness.backends.interface import Device
from harness.common.processes import Heartbeat
from harness.model.device import DeviceInfo
from harness.seeded.keeper import end_job
from harness.workers.pool import Pool


@dataclass(frozen=True)
class WorkerContext:
    """What a job is given in a device worker: the open device, and the heartbeat to the supervisor."""

    device: Device
    heartbeat: Heartbeat

    @property
    def lost(self) -> bool:
        """Whether the device can no longer be used, so that the worker must be replaced."""
        return self.device.lost

    def end_job(self) -> None:
        """Give back the device memory and the lock that a job with large values kept."""
        end_job(self.device)


def open_worker_context(choice: str, heartbeat: Heartbeat) -> WorkerContext:
    return WorkerContext(open_device(choice, heartbeat), heartbeat)


@dataclass(frozen=True)
class Describe:
    """The job that returns a worker's `DeviceInfo`."""

    def run(self, worker: WorkerContext) -> DeviceInfo:
        return worker.device.info


def device_pool(device: str, spare: bool = True) -> Pool:
    """Return a pool whose workers open the named device. With `spare`, it keeps a replacement started."""
    return Pool(functools.partial(open_worker_context, device), keep_spare=spare)
