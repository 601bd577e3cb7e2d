"""Opens a pool of workers for each device that the operator named."""

import functools
from dataclasses import dataclass
from pathlib import Path

from harness.device import Pulse
from harness.frozen import Frozen
from harness.select import ALL_GPUS, count_gpus, open_station
from harness.workers.fleet import Workers
from harness.workers.pool import Pool


def device_pool(device: str, spare: bool = True) -> Pool:
    return Pool(functools.partial(open_station, device), keep_spare=spare)


def open_devices(devices: tuple[str, ...], store: Path, ray: str | None, spare: bool) -> list[Workers]:
    if ray:
        from harness.cluster import open_cluster

        return list(open_cluster(ray, devices, store))
    if devices == (ALL_GPUS,):
        counter = Pool(_nothing)
        try:
            devices = tuple(f"cuda:{number}" for number in range(counter.call(_CountGpus(), _Count).gpus))
        finally:
            counter.close()
    return [device_pool(device, spare) for device in devices]


class _Count(Frozen):
    gpus: int


@dataclass(frozen=True)
class _CountGpus:
    """Only CUDA knows which GPUs this process may use, and only a worker loads CUDA."""

    def run(self, _: None) -> _Count:
        return _Count(gpus=count_gpus())


def _nothing(_: Pulse) -> None:
    return None
