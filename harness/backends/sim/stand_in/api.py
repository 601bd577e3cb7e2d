"""What `cuda_runtime.cpp` calls, by names such as `memory.copy`. A method takes integers, and may return one."""

import ctypes

from harness.backends.sim import chip
from harness.backends.sim.stand_in.errors import (
    Unreplayable,
)
from harness.backends.sim.stand_in.kernels import KernelCalls
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.log import LogWriter
from harness.backends.sim.stand_in.streams import StreamCalls
from harness.backends.sim.stand_in.transfers import MemoryCalls


class RuntimeApi:
    """The stand-in runtime's state, in three parts."""

    def __init__(self, device: LazyDevice, log: LogWriter) -> None:
        self.streams = StreamCalls(device, log)
        self.memory = MemoryCalls(device, self.streams)
        self.kernels = KernelCalls(device, log, self.streams, self.memory)

    def chip_figure(self, name: int) -> int:
        """Return a number of `DeviceInfo` by its name."""
        return int(getattr(chip.INFO, ctypes.string_at(name).decode()))

    def refuse(self, what: int) -> None:
        raise Unreplayable(ctypes.string_at(what).decode())
