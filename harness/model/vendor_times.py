"""The measured times of a task's vendor call."""

from statistics import geometric_mean
from typing import Literal

from harness.model.frozen import Frozen
from harness.model.ratio import Ratio


class VendorTimes(Frozen):
    """A vendor call's times on the scored cases, or the reason why it was not measured."""

    name: str
    status: Literal["measured", "unavailable", "failed", "pending"]
    reason: str = ""
    library: str = ""
    """The library's name and version."""
    case_ms: dict[int, float] = {}  # noqa: RUF012 (pydantic copies defaults)
    kernel_case_ms: dict[int, float] = {}  # noqa: RUF012
    speedup: Ratio | None = None
    """The speed-up over the vendor call of the kernel that ran beside it."""
    kernel_failed: bool = False
    """Whether that kernel failed a check, which is no fault of the vendor call."""

    @property
    def latency_ms(self) -> float:
        return geometric_mean(self.case_ms.values())
