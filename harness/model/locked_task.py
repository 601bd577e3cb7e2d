"""A task as it was locked: its hashes, its device, and how it is measured."""

from pathlib import Path
from statistics import geometric_mean

from harness.model.device import DeviceInfo
from harness.model.frozen import Frozen
from harness.model.outcome import CaseResult
from harness.model.profile import Ceilings
from harness.model.repairs import Repairs
from harness.model.vendor_times import VendorTimes

SCATTER_LIMIT = 0.05
"""How much the baseline's launch times may vary within a round. An idle GPU shows a percent or two."""


class Schedule(Frozen):
    """How many rounds, and pairs of launches in each, a case is timed for.

    It is fixed when the task is locked, so that no result can influence how long a kernel is measured.
    """

    rounds: int
    pairs: int
    scatter_limit: float = SCATTER_LIMIT

    def allowing(self, scatter: float) -> "Schedule":
        """Return this schedule with room for a naturally noisy baseline, which would else never be stable."""
        return self.model_copy(update={"scatter_limit": max(SCATTER_LIMIT, 3 * scatter)})


class Calibration(Frozen):
    """What was measured when the task was locked: the baseline's results, times and schedules."""

    cases: tuple[CaseResult, ...]
    """The baseline's visible cases."""
    schedules: dict[int, Schedule]
    baseline_ms: dict[int, float]
    reference_slowdown: float | None
    """How many times longer than the baseline a CUDA reference takes."""
    tolerance_used: float
    """The largest share of a tolerance that the starting kernel used on a visible case."""
    warnings: tuple[str, ...]
    ceilings: Ceilings | None = None
    baseline_library: str | None = None
    """The library's name and version, where the baseline is the vendor call."""
    repairs: Repairs | None = None
    """What locking changed. The locked copy has it too, as a file."""


class LockedTask(Frozen):
    """A locked task. Its folders are relative to the store, which may be moved."""

    task_name: str
    task_hash: str
    file_hashes: dict[str, str]
    task_folder: Path
    values_folder: Path
    device: DeviceInfo
    toolchain: str
    calibration: Calibration
    vendor: VendorTimes | None = None
    """The vendor call, measured beside the starting kernel."""

    @property
    def baseline_ms(self) -> float:
        return geometric_mean(self.calibration.baseline_ms.values())

    def speedup_vs_vendor(self, speedup: float) -> float | None:
        """Convert a speed-up over the baseline into one over the vendor call, if that was measured.

        The result is indirect: the kernel and the vendor call were each paired with the baseline.
        """
        return speedup * self.vendor.speedup.value if self.vendor and self.vendor.speedup else None
