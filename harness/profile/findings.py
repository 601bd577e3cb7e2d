"""Turns a profile's figures into a few findings, each with its number and a remedy.

Each rule guesses the share of the time that its remedy would save: the share of some resource that is
wasted, times how much the kernel waits on that resource. The guesses only put the findings in order.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.model.counters import Counters, Culprits, HardwareCounters
from harness.model.device import DeviceInfo
from harness.model.profile import Advice, Kind, LaunchProfile, Resource, Roofline
from harness.profile.launches import WARP

MOST_FINDINGS = 3
_WORTH_SAYING = 0.1
_NEAR_THE_ROOF = 0.85
_BUSY_TENSOR_CORES = 0.8
_ENOUGH_OCCUPANCY = 0.5
_UNKNOWN = 0.6
"""How much a kernel is taken to wait on a resource, where no counter says."""

_GLOBAL_STALLS = ("long_scoreboard", "lg_throttle", "tex_throttle", "drain")
_SHARED_STALLS = ("short_scoreboard", "mio_throttle")
_MORE_RESIDENT: dict[Resource, str] = {
    "threads": "choose a block size that divides a multiprocessor's threads",
    "blocks": "use blocks of 128 threads or more",
    "registers": "hold less in each thread, or cap registers with __launch_bounds__",
    "shared memory": "use less of it in a block, or more threads for the same amount",
}
_STALL_REMEDIES = {
    "long_scoreboard": "waiting for global loads: issue several, or wider ones, before using any, and reuse data",
    "lg_throttle": "queueing global accesses: make fewer and wider ones (float4), and fewer atomics",
    "short_scoreboard": "waiting for shared memory or special functions: keep reused values in registers",
    "mio_throttle": "queueing shared accesses and shuffles: make fewer and wider ones, and reuse registers",
    "barrier": "waiting at __syncthreads: do more between barriers, double-buffer, or use smaller blocks",
    "math_pipe_throttle": "queueing for one arithmetic unit: look for doubles, divisions and conversions",
    "wait": "waiting for their own last result: interleave independent chains of arithmetic",
    "no_instruction": "fetching instructions: unroll less",
    "membar": "waiting at fences: use fewer",
    "imc_miss": "waiting for constant memory: use less of it",
}


@dataclass(frozen=True)
class _Guess:
    """A possible finding, with the share of the time that its remedy might save."""

    gain: float
    kind: Kind
    text: str


@dataclass(frozen=True)
class _Waste:
    """Measures of wasted work that the GPU's counters and the simulator's can both give.

    The `on_` fields say how much the kernel waits on global memory, shared memory and instruction issue.
    """

    coalescing: float | None
    bank_efficiency: float | None
    active_lanes: float | None
    on_global: float = _UNKNOWN
    on_shared: float = _UNKNOWN
    on_issue: float = _UNKNOWN
    culprits: Culprits = Culprits()  # noqa: RUF009 (it is frozen)


def advise(
    info: DeviceInfo,
    launches: Sequence[LaunchProfile],
    roofline: Roofline | None,
    counters: Counters | None,
    uses_tensor_cores: bool,
) -> tuple[Advice, ...]:
    """Return a few findings about a profile, with the likeliest to matter first."""
    if roofline and roofline.share_of_roof >= _NEAR_THE_ROOF:
        text = (
            f"It runs at {roofline.share_of_roof:.0%} of this GPU's {roofline.bound_by} roof: little is left."
        )
        return (Advice(kind="at_the_roof", text=text),)
    # A kernel that keeps its tensor cores busy has few warps, which mostly wait, by design. Advice on
    # occupancy or stalls would mislead.
    busy = sum(
        weight * (launch.hardware.tensor_core_use or 0)
        for launch, weight in zip(launches, _weights(launches), strict=True)
        if launch.hardware
    )
    if busy >= _BUSY_TENSOR_CORES:
        text = (
            f"Its tensor cores are busy {busy:.0%} of the time: only its start and end are left to overlap."
        )
        return (Advice(kind="at_the_roof", text=text),)
    guesses = list(_of_waste(_simulated(counters), "It")) if counters else []
    for launch, weight in zip(launches, _weights(launches), strict=True):
        guesses += [replace(guess, gain=guess.gain * weight) for guess in _of_launch(info, launch)]
    if roofline and roofline.bound_by == "tensor cores" and not uses_tensor_cores:
        text = (
            f"It uses no tensor cores, whose {roofline.peak_gflop_s:,.0f} GFLOP/s would allow "
            f"{roofline.floor_ms:.3g} ms: do its matrix products with mma.sync or wgmma."
        )
        guesses.append(_Guess(0.9 - roofline.share_of_roof, "no_tensor_cores", text))
    if not (guesses := [guess for guess in guesses if guess.gain >= _WORTH_SAYING]) and roofline:
        remedy = "widen its accesses and keep more of them in flight"
        if roofline.bound_by != "memory":
            remedy = "compute a tile of results in each thread, from registers"
        if not any(launch.hardware for launch in launches):
            remedy = f"with no counters, check for uncoalesced access, bank conflicts and divergence; then {remedy}"
        text = f"It reaches {roofline.share_of_roof:.0%} of this GPU's {roofline.bound_by} roof: {remedy}."
        return (Advice(kind="far_from_the_roof", text=text),)
    best: dict[Kind, _Guess] = {}
    for guess in sorted(guesses, key=lambda guess: -guess.gain):
        best.setdefault(guess.kind, guess)
    return tuple(Advice(kind=guess.kind, text=guess.text) for guess in best.values())[:MOST_FINDINGS]


def _weights(launches: Sequence[LaunchProfile]) -> list[float]:
    """Return each launch's share of the time, by the profiler or else by its number of threads.

    Findings are weighted by it, so that a small last step is not blamed for being inefficient.
    """
    if any(launch.hardware for launch in launches):
        sizes = [launch.hardware.duration_us if launch.hardware else 0.0 for launch in launches]
    elif any(launch.time_ms for launch in launches):
        sizes = [launch.time_ms or 0.0 for launch in launches]
    else:
        sizes = [math.prod((*launch.grid, *launch.block)) for launch in launches]
    return [size / sum(sizes) for size in sizes]


def _simulated(counters: Counters) -> _Waste:
    return _Waste(
        coalescing=counters.fewest_global_sectors / max(counters.global_sectors, 1) or None,
        bank_efficiency=counters.shared_requests / max(counters.shared_wavefronts, 1) or None,
        active_lanes=counters.thread_instructions / max(counters.warp_instructions, 1),
        on_shared=counters.shared_wavefronts
        / max(counters.shared_wavefronts + counters.global_sectors / 4, 1),
    )


def _stalled(hardware: HardwareCounters, reasons: Sequence[str]) -> float:
    return sum(hardware.stalls.get(reason, 0.0) for reason in reasons)


def _measured(hardware: HardwareCounters) -> _Waste:
    # Waiting at a barrier is waiting for whatever holds the other warps up.
    working = max(1 - _stalled(hardware, ["barrier"]), 0.05)
    on_global, on_shared = (_stalled(hardware, kind) / working for kind in (_GLOBAL_STALLS, _SHARED_STALLS))
    return _Waste(
        hardware.coalescing,
        hardware.bank_efficiency,
        hardware.active_lanes,
        # Scattered global accesses fill the queue that shared ones use too. So the shared-memory stalls
        # that bank conflicts do not explain are put down to global memory.
        on_global=(on_global + on_shared * (hardware.bank_efficiency or 1))
        * (1 - (hardware.local_traffic or 0)),
        on_shared=max(on_shared, (hardware.memory_throughput or 0) - (hardware.dram_throughput or 0)),
        on_issue=max(hardware.sm_throughput or 0, 1 - on_global - on_shared),
        culprits=hardware.culprits,
    )


def _at(line: int | None) -> str:
    return f", most of all at line {line}" if line else ""


def _of_waste(waste: _Waste, name: str) -> Iterator[_Guess]:
    if waste.coalescing and waste.coalescing < 0.75:
        yield _Guess(
            (1 - waste.coalescing) * waste.on_global,
            "uncoalesced_access",
            f"{name} touches {1 / waste.coalescing:.1f}× the global sectors that it needs"
            f"{_at(waste.culprits.uncoalesced)}: give neighbouring threads neighbouring addresses, through "
            "shared memory if need be.",
        )
    if waste.bank_efficiency and waste.bank_efficiency < 0.75:
        yield _Guess(
            (1 - waste.bank_efficiency) * waste.on_shared,
            "bank_conflicts",
            f"{name} takes {1 / waste.bank_efficiency:.1f}× the shared-memory passes that it needs, through bank "
            f"conflicts{_at(waste.culprits.bank_conflicts)}: pad the rows, or swizzle the columns.",
        )
    if waste.active_lanes and waste.active_lanes < 0.75 * WARP:
        yield _Guess(
            (1 - waste.active_lanes / WARP) * waste.on_issue,
            "divergence",
            f"{name} runs with {waste.active_lanes:.0f} of a warp's 32 threads active"
            f"{_at(waste.culprits.divergence)}: make a warp's threads take the same path, in blocks of whole warps.",
        )


def _of_launch(info: DeviceInfo, launch: LaunchProfile) -> Iterator[_Guess]:
    name, hardware = launch.kernel, launch.hardware
    if hardware:
        yield from _of_waste(_measured(hardware), name)
        yield from _of_stalls(hardware, name)
    if launch.local_bytes:
        gain = _UNKNOWN if launch.spill_bytes or launch.local_bytes > 32 else _WORTH_SAYING
        if hardware and hardware.local_traffic is not None:
            gain = hardware.local_traffic * max(
                _stalled(hardware, _GLOBAL_STALLS), hardware.memory_throughput or 0
            )
        remedy = "index its arrays only with constants, unrolling the loops over them"
        if launch.spill_bytes:
            remedy = "hold fewer values at once, or allow more registers (__launch_bounds__, smaller blocks)"
        text = (
            f"{name} keeps {launch.local_bytes} bytes a thread in local memory, with {launch.spill_bytes} bytes "
            f"of spills from its {launch.registers} registers: {remedy}."
        )
        yield _Guess(gain, "spills", text)
    yield from _of_parallelism(info, launch)


def _of_parallelism(info: DeviceInfo, launch: LaunchProfile) -> Iterator[_Guess]:
    name, hardware, blocks = launch.kernel, launch.hardware, math.prod(launch.grid)
    # More warps help only until some unit is saturated.
    idle = 1 - max(hardware.sm_throughput or 0, hardware.memory_throughput or 0) if hardware else _UNKNOWN
    filled = launch.occupancy * min(launch.waves, 1)
    grid = "1 block" if blocks == 1 else f"{blocks} blocks"
    if blocks < 0.8 * info.sm_count:
        text = f"{name} has {grid} for {info.sm_count} multiprocessors: split the work finer."
        yield _Guess(
            max(1 - blocks / info.sm_count, idle * (1 - filled / _ENOUGH_OCCUPANCY)), "too_few_blocks", text
        )
    elif launch.waves < 0.75:
        text = (
            f"{name} has {grid}, enough for {filled:.0%} of the GPU's warp slots: give each thread less "
            "to do, or split the inner loop over more warps."
        )
        yield _Guess(idle * (1 - filled / _ENOUGH_OCCUPANCY), "too_few_blocks", text)
    else:
        text = (
            f"{name} reaches {launch.occupancy:.0%} occupancy, limited by {launch.limited_by}: "
            f"{_MORE_RESIDENT[launch.limited_by]}."
        )
        yield _Guess(idle * (1 - launch.occupancy / _ENOUGH_OCCUPANCY), "low_occupancy", text)
    if launch.waves > 1:
        text = (
            f"{name} runs {launch.waves:.2f} waves of blocks, so most of the GPU idles in the last: choose a tile "
            "that gives whole waves, or smaller blocks."
        )
        yield _Guess((1 - launch.waves / math.ceil(launch.waves)) * _UNKNOWN, "partial_wave", text)


def _of_stalls(hardware: HardwareCounters, name: str) -> Iterator[_Guess]:
    """Yield a finding for the main stall reason. As a symptom, it ranks below any cause worth saying."""
    if reason := next((reason for reason in hardware.stalls if reason in _STALL_REMEDIES), None):
        line = next((hot.line for hot in hardware.hot_lines if hot.stall == reason), None)
        share = hardware.stalls[reason]
        doing, _, remedy = _STALL_REMEDIES[reason].partition(": ")
        text = f"{name}'s warps spend {share:.0%} of their time {doing} ({reason}){_at(line)}: {remedy}."
        yield _Guess(_WORTH_SAYING + 0.1 * share, "stalls", text)
