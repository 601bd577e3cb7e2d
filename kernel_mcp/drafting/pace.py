"""Limits the simulator's work on proposed cases, so that `init` ends within minutes on any kernel.

Work is in the simulator's own count, which is about seconds but the same on every machine. A GPU counts none.
"""

import math
import time

from harness.model.baseline_error import BaselineDeviations
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.layout import size_scalars
from kernel_mcp.drafting.options import Scalars

_RUN_S = 1.5
"""For one run at sizes that the author did not ask for."""
_LATE_RUN_S = 0.4
"""The same, once `_AMPLE_S` is spent."""
QUICK_CASE_S = 1.2
"""For all the runs of a case whose sizes many others will share."""
_AMPLE_S = 30.0
_MARGIN = 1.25
_MOST_WALL_S = 480
TOO_SLOW = "It is too slow to simulate."


class Pace:
    """What the simulator has spent on a draft, and what its next run may take."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._sizes = draft, size_scalars(draft.signature)
        self._started, self._spent_s = time.monotonic(), 0.0
        self._work_s: dict[tuple[int | float, ...], tuple[float, ...]] = {}
        self._stopped = 0

    def case_s(self, scalars: Scalars) -> float:
        """Return what the first case at these sizes took, or 0."""
        return sum(self._work_s.get(self._key(scalars), ()))

    def limit_s(self, scalars: Scalars) -> float:
        """Return the most that one run of a proposed case may take."""
        scored = self._draft.scored.scalars
        if any(scalars[n] == asked.high != scored[n] for n, asked in self._draft.asked_ranges.items()):
            return math.inf
        again, own = (max(self._work_s.get(self._key(each), ()), default=0.0) for each in (scalars, scored))
        if any(scalars[name] > scored[name] for name in self._sizes):
            own = min(own, _RUN_S)
        return max(_RUN_S if self._spent_s < _AMPLE_S else _LATE_RUN_S, _MARGIN * max(again, own))

    def record(self, scalars: Scalars, found: BaselineDeviations) -> None:
        self._spent_s += sum(found.work_s)
        self._stopped += found.is_slow
        if found.outputs:
            self._work_s.setdefault(self._key(scalars), found.work_s)

    def overrun(self) -> str | None:
        """Say why drafting must stop, if the simulator has kept its author waiting too long."""
        if not self._spent_s or time.monotonic() - self._started < _MOST_WALL_S:
            return None
        return (
            f"The simulator has not got through the cases in {_MOST_WALL_S // 60} minutes. Give a smaller --case and "
            "no wide --range, give --fixed for the sizes that need not vary, or run this on a GPU."
        )

    def notes(self) -> list[str]:
        said = f"Cases that were too slow to simulate were left out ({self._stopped}). On a GPU, init keeps them."
        return [said] if self._stopped else []

    def _key(self, scalars: Scalars) -> tuple[int | float, ...]:
        return tuple(scalars[name] for name in self._sizes)
