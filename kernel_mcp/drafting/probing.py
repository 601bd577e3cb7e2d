"""Runs the starting kernel on one case at a time, to learn which proposed cases it copes with."""

import dataclasses
import math

from harness.model.baseline_error import BaselineDeviations
from harness.model.errors import HarnessError, TaskError, UnsupportedError
from harness.referee import Referee
from harness.task import Case, Purpose, Task
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.options import Scalars
from kernel_mcp.drafting.pace import TOO_SLOW, Pace
from kernel_mcp.drafting.tolerances import Measured, Tolerances

_SMALL_BYTES = 1 << 20
_MOST_BYTES = 8 << 30
"""The largest case that is proposed. Its values are drawn on the host."""


class UnfitError(TaskError):
    """The draft could be read, but running it showed that it is no fair task."""


class Prober:
    """Runs cases of a draft. Those that the starting kernel passes can be added to it."""

    def __init__(self, draft: Draft, referee: Referee, tolerances: Tolerances) -> None:
        self._draft, self._referee, self._tolerances = draft, referee, tolerances
        self.traits = referee.device.traits
        self.spare_bytes = (256 << 20) if self.traits.is_hardware else _SMALL_BYTES
        """The size of a case that is cheap enough to add without need."""
        self.unchecked: str | None = None
        """Why the author's own cases could not all be run here."""
        self.problem = ""
        """Why the last case failed."""
        self.has_faulted = False
        """Whether it failed as a kernel does on an index that is out of range."""
        self.pace = Pace(draft)
        self._measured: dict[str, Measured] = {}

    @property
    def was_slow(self) -> bool:
        """Whether the last case was stopped for its work, which says nothing against the kernel."""
        return self.problem == TOO_SLOW

    def measure(self, task: Task, case: Case, most_work_s: float = math.inf) -> Measured:
        """Run one case. What this device cannot run is marked `needs_gpu`."""
        referee = self._referee
        if case.nbytes > self.traits.quick_case_bytes:
            return Measured(case, BaselineDeviations(problem="It is too large to simulate.", needs_gpu=True))
        try:
            baseline = referee.baseline(task)
        except UnsupportedError as error:
            baseline, self.unchecked = None, str(error)
        longest, usual = (max(max(b.shape) for b in each.buffers) for each in (case, task.cases[0]))
        is_cheap = case.nbytes <= _SMALL_BYTES and longest <= max(usual, 256)
        # Only this shows how far a narrow reference is off on harder values, where the baseline errs with it.
        is_needed = self._draft.has_narrow_reference and case.values != task.cases[0].values
        found = referee.baseline_error(
            task, case, baseline, with_sensitivity=is_cheap or is_needed, most_work_s=most_work_s
        )
        self.pace.record(dict(case.scalars), found)
        return Measured(case, found.model_copy(update={"problem": TOO_SLOW}) if found.is_slow else found)

    def run(self, case: DraftCase) -> Measured | None:
        """Run a case that is not in the draft. Return None, and set `problem`, if it cannot be run."""
        if overrun := self.pace.overrun():
            raise UnfitError(overrun)
        key = repr((case.scalars, case.values, case.tolerances, self._draft.buffers))
        try:
            if key not in self._measured:
                task = dataclasses.replace(self._draft, cases=[self._draft.scored, case]).save()
                if task.cases[1].nbytes > max(_MOST_BYTES, task.cases[0].nbytes):
                    raise TaskError(f"Its buffers take over {_MOST_BYTES >> 30} GiB.")
                if self.traits.is_hardware:
                    self._referee.require_room(task)
                self._measured[key] = self.measure(task, task.cases[1], self.pace.limit_s(case.scalars))
        except HarnessError as error:
            self.problem, self.has_faulted = str(error), False
            return None
        found = self._measured[key].found
        self.problem = found.problem or ""
        self.has_faulted = found.is_fault or "IndexError" in self.problem
        return self._measured[key]

    def case(self, scalars: Scalars, reason: str, purpose: Purpose = "holdout") -> DraftCase:
        """Return a proposed case with the task's usual values."""
        scored = self._draft.scored
        own = {} if self._draft.can_resize else scored.values
        return DraftCase(purpose, scalars, dict(own), reason=reason)

    def passes(
        self,
        case: DraftCase,
        *,
        usual: DraftCase | None = None,
        is_extreme: bool = False,
        on_trust: bool = False,
    ) -> bool:
        """Return whether the starting kernel copes with a case, and give the case its tolerances.

        `usual` has the same sizes, for a case whose values are not the task's usual ones. `on_trust` passes a
        case that cannot be run here, if the task must be checked on a GPU anyway.
        """
        before = self.run(dataclasses.replace(usual, tolerances={})) if usual else None
        if usual:
            self._tolerances.prepare(case, is_extreme=is_extreme)
        if not (probe := self.run(case)):
            return False
        if probe.found.needs_gpu and on_trust and self.unchecked:
            probe = Measured(probe.case, BaselineDeviations())
        self.problem = self._tolerances.fit(case, probe, before, is_extreme=is_extreme) or ""
        return not self.problem

    def add(
        self,
        case: DraftCase,
        *,
        usual: DraftCase | None = None,
        is_extreme: bool = False,
        on_trust: bool = False,
    ) -> bool:
        """Add a case to the draft if it `passes`, unless the draft has it already."""
        if any((case.scalars, case.values) == (other.scalars, other.values) for other in self._draft.cases):
            return True
        if passed := self.passes(case, usual=usual, is_extreme=is_extreme, on_trust=on_trust):
            self._draft.cases.append(case)
        return passed
