"""What a kernel asks of the chip, and how near it comes to the memory's peak. It ranks nothing."""

import math
from dataclasses import dataclass

from harness.artifact import Artifact, Kernel
from harness.device import Counters, Device, DeviceInfo
from harness.evaluate import Question
from harness.frozen import Frozen
from harness.outcome import Outcome
from harness.plan import Dim3, Launch
from harness.runner import Failed, Runner
from harness.select import Station
from harness.task import Case
from harness.timing import Schedule, sample
from harness.value_sets import PRACTICE, read_pool

_WARP = 32
_MOST_FINDINGS = 3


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
    limited_by: str
    waves: float


class Profile(Frozen):
    case_index: int
    latency_ms: float
    launches: tuple[LaunchProfile, ...]
    bytes_moved: int
    """The least possible: each input read once and each output written once."""
    bandwidth_gb_s: float
    peak_bandwidth_gb_s: float
    gflop_s: float | None
    counters: Counters | None
    findings: tuple[str, ...]


class Profiled(Frozen):
    outcome: Outcome
    profile: Profile | None = None


@dataclass(frozen=True)
class ProfileCase:
    question: Question
    candidate: Artifact
    case: Case
    allowance_s: float

    def run(self, station: Station) -> Profiled:
        device, case = station.device, self.case
        runner = Runner(device, self.question.task, self.allowance_s)
        sets = read_pool(self.question.values_folder / PRACTICE, case)
        schedule = Schedule(rounds=1, pairs=1) if runner.is_exact else Schedule(rounds=2, pairs=3)
        try:
            samples = sample(runner, case, {"candidate": self.candidate}, sets, schedule)["candidate"]
        except Failed as failed:
            failure = failed.failure
            outcome = Outcome(
                status=failure.status, message=str(failed), line=failure.line, busy_s=runner.busy_s
            )
            return Profiled(outcome=outcome)
        launches = [
            self._launch(device, launch) for launch in runner.program(self.candidate, case).plan.launches
        ]
        moved = sum(buffer.nbytes * (buffer.is_read + buffer.is_written) for buffer in case.buffers)
        profile = Profile(
            case_index=case.index,
            latency_ms=samples.latency_ns / 1e6,
            launches=tuple(launches),
            bytes_moved=moved,
            bandwidth_gb_s=moved / samples.latency_ns,
            peak_bandwidth_gb_s=device.info.peak_bandwidth_gb_s,
            gflop_s=case.flops / samples.latency_ns if case.flops else None,
            counters=samples.counters,
            findings=findings(device.info, launches, moved / samples.latency_ns, samples.counters),
        )
        return Profiled(outcome=Outcome(status="ok", busy_s=runner.busy_s), profile=profile)

    def _launch(self, device: Device, launch: Launch) -> LaunchProfile:
        info, kernel = device.info, self.candidate.kernels[launch.kernel]
        resident = device.blocks_per_sm(self.candidate, launch)
        warps = -(-math.prod(launch.block) // _WARP)
        return LaunchProfile(
            kernel=launch.kernel,
            grid=launch.grid,
            block=launch.block,
            registers=kernel.registers,
            spill_bytes=kernel.spill_store_bytes,
            local_bytes=kernel.stack_bytes,
            shared_bytes=kernel.static_shared_bytes + launch.shared_bytes,
            blocks_per_sm=resident,
            occupancy=resident * warps * _WARP / info.max_threads_per_sm,
            limited_by=_tightest_limit(info, kernel, launch, warps),
            waves=math.prod(launch.grid) / (max(resident, 1) * info.sm_count),
        )


def _tightest_limit(info: DeviceInfo, kernel: Kernel, launch: Launch, warps: int) -> str:
    shared = kernel.static_shared_bytes + launch.shared_bytes + info.reserved_shared_bytes_per_block
    registers_per_warp = max(1, -(-kernel.registers // 8)) * 8 * _WARP  # They are handed out in eights.
    blocks = {
        "threads": info.max_threads_per_sm // (warps * _WARP),
        "blocks": info.max_blocks_per_sm,
        "registers": info.registers_per_sm // (registers_per_warp * warps),
        "shared memory": info.shared_bytes_per_sm // max(shared, 1),
    }
    return min(blocks, key=blocks.__getitem__)


def findings(
    info: DeviceInfo, launches: list[LaunchProfile], bandwidth_gb_s: float, counters: Counters | None
) -> tuple[str, ...]:
    """Each has its number and a remedy, the likeliest to matter first."""
    if bandwidth_gb_s > 0.75 * info.peak_bandwidth_gb_s:
        share = bandwidth_gb_s / info.peak_bandwidth_gb_s
        return (f"It moves its data at {share:.0%} of the memory's peak, so little is left to gain.",)
    found = []
    if counters:
        if counters.global_sectors > 18 * counters.global_requests:
            sectors = counters.global_sectors / counters.global_requests
            found.append(
                f"A warp's global access touches {sectors:.0f} sectors: give neighbours adjacent addresses."
            )
        if counters.shared_wavefronts > 4 * counters.shared_requests:
            passes = counters.shared_wavefronts / counters.shared_requests
            found.append(
                f"A shared-memory access takes {passes:.0f} passes: pad or swizzle against bank conflicts."
            )
        if 4 * counters.divergent_branches > counters.branches:
            share = counters.divergent_branches / counters.branches
            found.append(
                f"{share:.0%} of branches split their warp: make neighbouring threads take the same path."
            )
    for launch in launches:
        name, blocks = launch.kernel, math.prod(launch.grid)
        if launch.local_bytes:
            found.append(
                f"{name} keeps {launch.local_bytes} bytes a thread in local memory ({launch.spill_bytes} spilled): "
                "index arrays only with unrolled constants, or hold less at once."
            )
        if blocks < 0.8 * info.sm_count:
            found.append(
                f"{name} has {blocks} blocks for {info.sm_count} multiprocessors: split the work finer."
            )
        elif launch.occupancy < 0.3 and launch.waves > 1:
            found.append(f"{name} reaches {launch.occupancy:.0%} occupancy, limited by {launch.limited_by}.")
    return tuple(dict.fromkeys(found))[:_MOST_FINDINGS]
