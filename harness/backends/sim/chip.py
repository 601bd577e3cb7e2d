"""The chip that the simulator stands in for."""

import math

from harness.backends.sim.memory import MEMORY_BYTES
from harness.model.artifact import Kernel
from harness.model.device import DeviceInfo
from harness.model.plan import Launch

INFO = DeviceInfo(
    kind="sim",
    name="CPU simulator (Hopper-class model)",
    arch="sm_90a",
    timer="model",
    timer_tick_ns=1.0,
    sm_count=132,
    memory_bytes=MEMORY_BYTES,
    l2_bytes=50 << 20,
    max_threads_per_sm=2048,
    max_blocks_per_sm=32,
    registers_per_sm=65536,
    shared_bytes_per_sm=228 << 10,
    max_shared_bytes_per_block=227 << 10,
    reserved_shared_bytes_per_block=1 << 10,
    peak_bandwidth_gb_s=3352.0,
    notes=("Times come from a model over counted instructions and accesses. They are no GPU measurement.",),
)


def warps_per_block(launch: Launch) -> int:
    return math.ceil(math.prod(launch.block) / 32)


def has_legal_shape(launch: Launch) -> bool:
    """Return whether a launch's grid and block are within the chip's limits."""
    extents = zip((*launch.grid, *launch.block), (*INFO.max_grid, *INFO.max_block), strict=True)
    return all(0 < n <= most for n, most in extents) and math.prod(launch.block) <= INFO.max_threads_per_block


def blocks_per_sm(kernel: Kernel, launch: Launch) -> int:
    """Return how many of the launch's blocks fit on one multiprocessor at once."""
    warps = warps_per_block(launch)
    # A warp's registers come in units of 256 from one quarter of the file, and shared memory in units of 128.
    registers = max(1, math.ceil(kernel.registers / 8)) * 256
    shared = kernel.static_shared_bytes + launch.shared_bytes + INFO.reserved_shared_bytes_per_block
    return min(
        INFO.max_blocks_per_sm,
        INFO.max_threads_per_sm // 32 // warps,
        INFO.registers_per_sm // 4 // registers * 4 // warps,
        INFO.shared_bytes_per_sm // (math.ceil(shared / 128) * 128),
    )
