"""What `profile` finds out about a kernel."""

from typing import Literal

from harness.model.counters import Counters, HardwareCounters
from harness.model.frozen import Frozen
from harness.model.outcome import Outcome
from harness.model.plan import Dim3

Unit = Literal["float32", "float64", "tensor cores"]


class Ceilings(Frozen):
    """A GPU's measured peak bandwidth and arithmetic rates."""

    copy_gb_s: float
    """The rate, counting reads and writes, of a plain copy five times the size of the L2 cache."""
    gflop_s: dict[Unit, float]
    """Each unit's peak rate. That of the tensor cores is for 16-bit floats."""


class Roofline(Frozen):
    """How close one case comes to the limit that memory or arithmetic sets."""

    bound_by: Literal["memory"] | Unit
    """The roof that this case would meet first."""
    share_of_roof: float
    floor_ms: float
    """The case's time at that roof."""
    copy_gb_s: float
    peak_gflop_s: float | None = None
    flops_per_byte: float | None = None


Resource = Literal["threads", "blocks", "registers", "shared memory"]


class LaunchProfile(Frozen):
    """One launch's dimensions, resource use, occupancy and hardware counters."""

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
    time_ms: float | None = None
    """The launch's own time, where the timer can tell."""
    library: str | None = None
    """The library whose kernel it is, in host code."""


Kind = Literal[
    "at_the_roof",
    "uncoalesced_access",
    "bank_conflicts",
    "spills",
    "divergence",
    "too_few_blocks",
    "low_occupancy",
    "partial_wave",
    "no_tensor_cores",
    "stalls",
    "far_from_the_roof",
]


class Advice(Frozen):
    """One finding of a profile: what limits the kernel, and what to try."""

    kind: Kind
    text: str


class Profile(Frozen):
    """A kernel's profile on one case."""

    case_index: int
    latency_ms: float
    launches: tuple[LaunchProfile, ...]
    bytes_moved: int
    """The least possible traffic: each input read once and each output written once."""
    bandwidth_gb_s: float
    gflop_s: float | None
    roofline: Roofline | None
    """The roofline. None on the simulator, which has no ceilings to measure."""
    counters: Counters | None
    """The simulator's counters. None on a GPU."""
    counters_missing: str | None
    """Why a GPU's launches have no hardware counters."""
    findings: tuple[Advice, ...]
    launches_left_out: int | None = None
    """For host code, how many launches are not listed. The longest are, longest first."""


class Profiled(Frozen):
    """A candidate's outcome, and its profile if it passed the gates."""

    outcome: Outcome
    profile: Profile | None = None
