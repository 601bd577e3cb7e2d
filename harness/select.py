"""Chooses the device, without loading CUDA, and opens it inside a worker."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness.device import Device, DeviceInfo, Pulse
from harness.errors import HarnessError

SIMULATOR_NOTICE = (
    "Running on the CPU simulator: results are real, but times come from a model and are no GPU measurement."
)
ALL_GPUS = "all"


def has_nvidia_gpu(root: Path = Path("/")) -> bool:
    """True for a GPU with a missing or broken driver too: that must be an error, not a quiet simulation."""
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
    """`sim` or `cuda:N`."""
    if choice == "auto":
        return "cuda:0" if has_nvidia_gpu() else "sim"
    if choice == "cuda":
        return "cuda:0"
    if not re.fullmatch(r"sim|cuda:[0-9]{1,3}", choice):
        raise HarnessError(f"There is no device {choice!r}. Use auto, sim, or cuda:N such as cuda:0.")
    return choice


def resolve_devices(choice: str, *, on_cluster: bool = False) -> tuple[str, ...]:
    """For a server, which may have several: `all`, or a list such as `cuda:0,cuda:1` or `sim,sim`."""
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
    from harness.gpu.driver import Gpu

    return Gpu(0).count


@dataclass(frozen=True)
class Station:
    """What a device worker's jobs run on."""

    device: Device
    pulse: Pulse

    @property
    def lost(self) -> bool:
        return self.device.lost


def open_simulator(pulse: Pulse = lambda seconds: None, *, lenient: bool = False) -> Device:
    from harness.sim import SimDevice

    return SimDevice(pulse, lenient=lenient)


def open_station(choice: str, pulse: Pulse) -> Station:
    if choice == "sim":
        return Station(open_simulator(pulse), pulse)
    from harness.gpu.device import GpuDevice

    return Station(GpuDevice(int(choice.removeprefix("cuda:")), pulse), pulse)


@dataclass(frozen=True)
class Describe:
    def run(self, station: Station) -> DeviceInfo:
        return station.device.info
