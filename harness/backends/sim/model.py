"""The timing model: how long an H100 would take for what was counted. It measures nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.backends.sim.chip import INFO
from harness.backends.sim.memory import Region
from harness.model.counters import Counters

if TYPE_CHECKING:
    from harness.model.dtypes import Array

CYCLE_NS = 1 / 1.98
LAUNCH_NS = 900.0
GAP_NS = 1000.0
"""The time between the end of one launch and the start of the next."""
L2_CYCLES = 200.0
DRAM_CYCLES = 540.0
"""The latencies of L2 and of DRAM, each on top of that of an L1 hit."""
L1_BYTES = 256 << 10
SHARED_FLOAT_ATOMIC_CYCLES = 8
"""The cost of a floating-point atomic on shared memory, which is a compare-and-swap loop."""

_DRAM_BYTES_PER_NS = 3000.0
_L2_BYTES_PER_NS = 5500.0
_HOST_BYTES_PER_NS = 50.0
_L2_BYTES_PER_SM_CYCLE = 64.0
_FIRST_MISS_NS = 600.0
"""Added once to a step that reads DRAM, as address translation and instruction fetch start cold too."""
_SAME_ADDRESS_NS = 1.8
_ATOMIC_PASSES_PER_NS = 50.0
_BLOCK_START_NS = 0.6
_BLOCK_TURNOVER_CYCLES = 300.0


@dataclass
class Tally:
    """The counts of what one step of a plan did."""

    blocks: int = 0
    warps_per_block: int = 1
    blocks_per_sm: int = 1
    instructions: int = 0
    thread_instructions: int = 0
    issue_slots: float = 0.0
    branches: int = 0
    divergent_branches: int = 0
    global_requests: int = 0
    global_sectors: int = 0
    fewest_sectors: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0
    atomics: int = 0
    atomic_passes: int = 0
    contention: dict[Region, Array] = field(default_factory=dict)
    """Atomic passes for each sector."""
    l1_cycles: int = 0
    """Shared wavefronts, global cache lines and shuffles, which all go through one unit."""
    l2_sectors: int = 0
    dram_sectors: int = 0
    written_sectors: int = 0
    host_bytes: int = 0
    """What a copy moved to or from the host."""
    longest_thread: int = 0
    longest_block_cycles: float = 0.0
    block_cycles: float = 0.0


def _terms(tally: Tally) -> dict[str, float]:
    """Return, for each resource, the nanoseconds that the step would take if that were its only limit."""
    blocks = max(tally.blocks, 1)
    per_sm = math.ceil(blocks / INFO.sm_count)
    share = per_sm / blocks * CYCLE_NS  # Of all the work, what the busiest multiprocessor gets.
    resident = min(per_sm, tally.blocks_per_sm)
    waves = per_sm / resident
    typical = tally.block_cycles / blocks + _BLOCK_TURNOVER_CYCLES
    hottest = max((int(passes.max()) for passes in tally.contention.values()), default=0)
    # Writes can stay in L2 past the end of the launch, so only a part of them is paid for.
    dram_bytes = 32 * (tally.dram_sectors + tally.written_sectors / 3)
    return {
        "latency": (tally.longest_block_cycles + (waves - 1) * typical) * CYCLE_NS,
        "instruction issue": tally.issue_slots * share / min(4, resident * tally.warps_per_block),
        "shared memory and L1": tally.l1_cycles * share,
        "L2 bandwidth": 32 * tally.l2_sectors * max(1 / _L2_BYTES_PER_NS, share / _L2_BYTES_PER_SM_CYCLE),
        "memory bandwidth": dram_bytes / _DRAM_BYTES_PER_NS,
        "atomics": max(hottest * _SAME_ADDRESS_NS, tally.atomic_passes / _ATOMIC_PASSES_PER_NS),
        "block scheduling": tally.blocks * _BLOCK_START_NS,
        "copies to and from the host": tally.host_bytes / _HOST_BYTES_PER_NS,
    }


def _work_ns(tally: Tally) -> tuple[float, str]:
    """Return a step's time beyond the launch overhead, and the resource that limits it."""
    terms = _terms(tally)
    largest, second = sorted(terms.values(), reverse=True)[:2]
    # Two limits of a similar size never overlap perfectly.
    time = math.cbrt(largest**3 + second**3) + _FIRST_MISS_NS * (tally.dram_sectors > 0)
    return time, max(terms, key=terms.__getitem__)


def launch_times(tallies: Sequence[Tally]) -> tuple[float, ...]:
    """Return the modelled nanoseconds of each step that is a kernel launch."""
    return tuple(LAUNCH_NS + _work_ns(tally)[0] for tally in tallies if tally.blocks)


def estimate(tallies: Sequence[Tally]) -> tuple[float, Counters]:
    """Return the modelled duration of a plan in nanoseconds, and its counters."""
    duration = LAUNCH_NS * max(len(tallies), 1) + GAP_NS * max(len(tallies) - 1, 0)
    blame = {"launch overhead": duration}
    for time, name in map(_work_ns, tallies):
        duration, blame[name] = duration + time, blame.get(name, 0.0) + time

    def total(name: str) -> int:
        return sum(int(getattr(tally, name)) for tally in tallies)

    return duration, Counters(
        warp_instructions=total("instructions"),
        thread_instructions=total("thread_instructions"),
        global_requests=total("global_requests"),
        global_sectors=total("global_sectors"),
        fewest_global_sectors=total("fewest_sectors"),
        shared_requests=total("shared_requests"),
        shared_wavefronts=total("shared_requests") + total("bank_conflicts"),
        branches=total("branches"),
        divergent_branches=total("divergent_branches"),
        atomics=total("atomics"),
        longest_thread_instructions=total("longest_thread"),
        bottleneck=max(blame, key=blame.__getitem__),
    )
