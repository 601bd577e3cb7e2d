"""Works out a launch's use of the chip: registers, shared memory, occupancy and waves."""

import math

from harness.backends.interface import Device
from harness.model.artifact import Artifact, Kernel
from harness.model.counters import HardwareCounters
from harness.model.device import DeviceInfo
from harness.model.plan import Launch
from harness.model.profile import LaunchProfile, Resource

WARP = 32


def profile_launch(
    device: Device, artifact: Artifact, launch: Launch, hardware: HardwareCounters | None
) -> LaunchProfile:
    """Describe one launch's resources and occupancy, with its hardware counters if there are any."""
    kernel, resident = artifact.kernels[launch.kernel], device.blocks_per_sm(artifact, launch)
    return describe_launch(device.info, launch, kernel, resident, hardware)


def describe_launch(
    info: DeviceInfo, launch: Launch, kernel: Kernel, resident: int, hardware: HardwareCounters | None
) -> LaunchProfile:
    """Describe a launch of a kernel, of which a multiprocessor holds `resident` blocks."""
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
    """Return the resource that most limits how many blocks fit on a multiprocessor."""
    shared = kernel.static_shared_bytes + launch.shared_bytes + info.reserved_shared_bytes_per_block
    registers_per_warp = max(1, -(-kernel.registers // 8)) * 8 * WARP  # They are handed out in eights.
    blocks: dict[Resource, int] = {
        "threads": info.max_threads_per_sm // (warps * WARP),
        "blocks": info.max_blocks_per_sm,
        "registers": info.registers_per_sm // (registers_per_warp * warps),
        "shared memory": info.shared_bytes_per_sm // max(shared, 1),
    }
    return min(blocks, key=blocks.__getitem__)
