"""What a launch asks of the chip."""

import math
from typing import Literal

from harness.artifact import Artifact, Kernel
from harness.device import Device, DeviceInfo
from harness.frozen import Frozen
from harness.hardware_counters import HardwareCounters
from harness.plan import Dim3, Launch

WARP = 32

Resource = Literal["threads", "blocks", "registers", "shared memory"]


class LaunchProfile(Frozen):
    kernel: str
    grid: Dim3
    block: Dim3
    registers: int
    spill_bytes: int
    local_bytes: int
    shared_bytes: int
    blocks_per_sm: int
    occupancy: float
    """Resident warps as a share of the most that a multiprocessor holds, if the grid is large enough."""
    limited_by: Resource
    waves: float
    cluster: Dim3 | None = None
    hardware: HardwareCounters | None = None


def profile_launch(
    device: Device, artifact: Artifact, launch: Launch, hardware: HardwareCounters | None
) -> LaunchProfile:
    info, kernel = device.info, artifact.kernels[launch.kernel]
    resident = device.blocks_per_sm(artifact, launch)
    block = (kernel.tile_threads, 1, 1) if kernel.tile_threads else launch.block
    warps = -(-math.prod(block) // WARP)
    return LaunchProfile(
        kernel=launch.kernel,
        grid=launch.grid,
        block=block,
        cluster=launch.cluster,
        registers=kernel.registers,
        spill_bytes=kernel.spill_store_bytes,
        local_bytes=kernel.stack_bytes,
        shared_bytes=kernel.static_shared_bytes + launch.shared_bytes,
        blocks_per_sm=resident,
        occupancy=resident * warps * WARP / info.max_threads_per_sm,
        limited_by=_tightest_limit(info, kernel, launch, warps),
        waves=math.prod(launch.grid) / (max(resident, 1) * info.sm_count),
        hardware=hardware,
    )


def _tightest_limit(info: DeviceInfo, kernel: Kernel, launch: Launch, warps: int) -> Resource:
    shared = kernel.static_shared_bytes + launch.shared_bytes + info.reserved_shared_bytes_per_block
    registers_per_warp = max(1, -(-kernel.registers // 8)) * 8 * WARP  # They are handed out in eights.
    blocks: dict[Resource, int] = {
        "threads": info.max_threads_per_sm // (warps * WARP),
        "blocks": info.max_blocks_per_sm,
        "registers": info.registers_per_sm // (registers_per_warp * warps),
        "shared memory": info.shared_bytes_per_sm // max(shared, 1),
    }
    return min(blocks, key=blocks.__getitem__)
