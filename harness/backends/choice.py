"""Chooses the device, without loading CUDA, and opens it inside a worker."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from harness.backends.interface import Device
from harness.common.processes import Heartbeat
from harness.model.errors import HarnessError

ALL_GPUS = "all"


def has_nvidia_gpu(root: Path = Path("/")) -> bool:
    """Return whether this machine has an NVIDIA GPU.

    One whose driver is missing or broken counts too, so that it gives an error and not a quiet simulation.
    """
    if any(root.glob("dev/nvidia[0-9]*")) or any(root.glob("proc/driver/nvidia/gpus/*")):
        return True
    if (root / "usr/lib/wsl/lib/libcuda.so.1").exists():
        return True
    return any(
        (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")
        for device in root.glob("sys/bus/pci/devices/*")
    )


def resolve_device(choice: str) -> str:
    """Turn a choice such as `auto` or `cuda` into `sim` or `cuda:N`."""
    if choice == "auto":
        return "cuda:0" if has_nvidia_gpu() else "sim"
    if choice == "cuda":
        return "cuda:0"
    if not re.fullmatch(r"sim|cuda:[0-9]{1,3}", choice):
        raise HarnessError(f"There is no device {choice!r}. Use auto, sim, or cuda:N such as cuda:0.")
    return choice


def resolve_devices(choice: str, *, on_cluster: bool = False) -> tuple[str, ...]:
    """Resolve a server's choice of devices: `all`, or a list such as `cuda:0,cuda:1` or `sim,sim`."""
    if choice == ALL_GPUS or (on_cluster and choice == "auto"):
        return (ALL_GPUS,) if on_cluster or has_nvidia_gpu() else ("sim",)
    devices = tuple(resolve_device(part.strip()) for part in choice.split(","))
    gpus = [device for device in devices if device != "sim"]
    if gpus and on_cluster:
        raise HarnessError("With --ray the cluster chooses the GPUs. Leave --device out, or give sim.")
    if gpus and len(set(gpus)) < len(devices):
        raise HarnessError(
            f"Cannot use the devices {choice!r}. Name each GPU once, and no simulator beside them."
        )
    return devices


def count_gpus() -> int:
    """Return how many GPUs the driver sees. This loads CUDA."""
    from harness.backends.gpu.driver import Gpu

    return Gpu(0).count


def holding_gpu(uuid: str) -> AbstractContextManager[None]:
    """Take this GPU's machine-wide lock for a block, for a process that uses it without a worker."""
    from harness.backends.gpu.gpu_lock import GpuLock

    return GpuLock(uuid, lambda seconds: None).held()


def open_simulator(heartbeat: Heartbeat = lambda seconds: None, *, lenient: bool = False) -> Device:
    from harness.backends.sim.device import SimDevice

    return SimDevice(heartbeat, lenient=lenient)


def open_device(choice: str, heartbeat: Heartbeat) -> Device:
    """Open the back end for `sim` or `cuda:N`. It may load CUDA, so only a worker calls this."""
    if choice == "sim":
        return open_simulator(heartbeat)
    from harness.backends.gpu.device import GpuDevice

    return GpuDevice(int(choice.removeprefix("cuda:")), heartbeat)
