"""The correctness checks of the audit, which the CI gate runs too. A new one goes in `run_audit_checks`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.check import fairness
from harness.check.gates import require_gates
from harness.check.live import run_live
from harness.check.reference import Reference
from harness.check.sanitize import run_sanitizers
from harness.measure.runner import Contender, Failed, Runner
from harness.model.artifact import Artifact
from harness.model.audit import LIVE
from harness.model.buffers import HEADROOM, ValueSet
from harness.model.outcome import Check
from harness.task import Case, Task

AuditStage = Literal["holdout", "new_values", "holdout_values"]
AUDIT_STAGES: tuple[AuditStage, ...] = ("holdout", "new_values", "holdout_values")

MOST_DRAWS = 4
"""How often to draw a hidden case's values in search of some that the baseline gets right."""
_QUICK_BYTES = 64 << 10


@dataclass(frozen=True)
class AuditCase:
    """A case to run on values that the kernel has never met."""

    stage: AuditStage
    pool: str
    """The folder that an audit keeps its values in."""
    case: Case

    @property
    def is_scored(self) -> bool:
        return self.stage == "new_values" and self.case.purpose == "performance"

    @property
    def is_optional(self) -> bool:
        """Whether to skip the case if the baseline fails it, as locking never tried the baseline on it."""
        return self.stage == "holdout_values"


@dataclass(frozen=True)
class CheckResults:
    """The checks that were made, up to the first that failed."""

    checks: list[Check]
    failed_run: Failed | None = None
    """The launch that failed, if any. It may belong to another kernel than the one under test."""

    @property
    def passed(self) -> bool:
        return all(check.result != "failed" for check in self.checks)


def audit_cases(task: Task) -> Iterator[AuditCase]:
    """Yield the holdouts, then the visible cases, then each scored shape with each holdout's values."""
    yield from (AuditCase("holdout", "holdout", case) for case in task.holdout_cases)
    yield from (AuditCase("new_values", "new_values", case) for case in task.visible_cases)
    tried = [(case.index, case.values) for case in task.performance_cases]
    for holdout, case in itertools.product(task.holdout_cases, task.performance_cases):
        # A fast path that suits only the visible distribution may exist only on a scored shape.
        mixed = case.with_values_of(holdout)
        if (case.index, mixed.values) not in tried:
            tried.append((case.index, mixed.values))
            mixed = mixed if task.domain is None and not task.may_repair else mixed.with_room_of(holdout)
            yield AuditCase("holdout_values", f"holdout-{holdout.index}-on-{case.index}", mixed)


def needs_one_set(runner: Runner, case: Case) -> bool:
    """Return whether one set of values is enough for a hidden case.

    A task with a domain has dozens of them, a seeded task's may be huge, and the visible cases already catch a
    kernel that keeps state.
    """
    is_slow = case.nbytes > _QUICK_BYTES or not runner.traits.is_hardware
    return (runner.task.domain is not None or runner.task.is_seeded) and is_slow


def draw_passable(reference: Reference, baseline: Contender, audit_case: AuditCase) -> ValueSet | None:
    """Draw values that the baseline gets right, or return None if it keeps failing."""
    case = audit_case.case
    for _ in range(MOST_DRAWS):
        values = reference.draw(case)
        answer = reference.baseline_answer(baseline, case, values)
        used, _ = fairness.worst_use(case.buffers, answer, values.expected)
        if used <= (HEADROOM if audit_case.is_optional else 1):
            return values
    return None


def run_audit_checks(
    runner: Runner,
    kernel: Artifact,
    control: Artifact,
    cases: Iterable[AuditCase],
    *,
    values_for: Callable[[AuditCase], Sequence[ValueSet]],
    name_for: Callable[[AuditCase], str],
    sanitize: bool = True,
) -> CheckResults:
    """Run the gates on every case that has values, then any host code live, and then the sanitizers.

    `control` is a kernel that is known to be sound. Each case's check is named by `name_for`.
    """
    checks: list[Check] = []
    gated: list[tuple[Case, ValueSet]] = []
    live: list[tuple[Case, Sequence[ValueSet]]] = []
    name = ""

    def drawn() -> Iterator[tuple[AuditCase, Sequence[ValueSet]]]:
        nonlocal name
        for audit_case in cases:
            name = name_for(audit_case)
            if sets := values_for(audit_case):
                yield audit_case, sets

    try:
        work: Iterable[tuple[AuditCase, Sequence[ValueSet]]] = drawn()
        if kernel.host:
            work = list(work)
            runner.prepare(kernel, [(each.case, sets[0].inputs) for each, sets in work])
        for audit_case, sets in work:
            name, case = name_for(audit_case), audit_case.case
            if kernel.host and (audit_case.stage == "new_values" or runner.traits.is_hardware):
                live.append((case, sets))
            require_gates(runner, case, runner.program(kernel, case, values=sets[0]), sets)
            checks.append(Check(name=name, result="passed"))
            gated.append((case, sets[0]))
        if live:
            name = LIVE
            run_live(runner, kernel, live)
            checks.append(Check(name=LIVE, result="passed"))
        if sanitize:
            checks += run_sanitizers(runner, kernel, control, gated)
    except Failed as failed:
        return CheckResults([*checks, Check(name=name, result="failed", detail=str(failed))], failed)
    return CheckResults(checks)
