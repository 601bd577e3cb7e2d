"""What the referee found out about a candidate."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from harness.model.artifact import Diagnostic
from harness.model.device import Cache, Timer
from harness.model.failure import Failure, Finding
from harness.model.frozen import Frozen
from harness.model.plan import Plan
from harness.model.ratio import Ratio, Verdict

Status = Literal["ok", "compile_error", "wrong_result", "runtime_error", "timeout", "unsupported", "unstable"]
Purpose = Literal["correctness", "performance", "holdout"]
Depth = Literal["validate", "sanitize", "time", "submit"]
"""How far an evaluation goes. Each depth runs the gates first."""
CheckResult = Literal["passed", "failed", "not_run"]
UNSEEN = "It passed on the values that validate uses, but failed on the unseen values that submit uses."
"""All that an agent is told of such a failure."""


class CaseResult(Frozen):
    """The result of one case's gates. Cases after the first failure are not run, and have no result."""

    case_index: int
    purpose: Purpose
    size_summary: str
    plan: Plan | None
    failure: Failure | None = None


class CaseTime(Frozen):
    """A kernel's time and speed-up on one case."""

    case_index: int
    latency_ms: float
    baseline_ms: float
    speedup: Ratio
    rounds: int
    pairs: int
    host_ms: float | None = None
    """For host code, the host's time for one call. The jail reports it, so it is unverified and not scored."""
    library_share: float | None = None
    """For host code, the share of its kernels' time that is spent in a library's."""
    active_ms: float | None = None
    """The time less the pauses between steps. It is not scored."""
    baseline_active_ms: float | None = None


class Measurement(Frozen):
    """A kernel's times against the baseline over all scored cases, and the verdict."""

    timer: Timer
    cache: Cache
    cases: tuple[CaseTime, ...]
    latency_ms: float
    """The geometric mean of the cases."""
    speedup: Ratio
    verdict: Verdict
    too_close: str | None = None
    """Why a gain that the figures show, over the baseline or the leader, does not count."""
    against_leader: Ratio | None = None
    leads: bool = False
    """Whether it is faster than the baseline, and than the leader if one was measured beside it."""
    conditions: dict[str, int | str] = {}  # noqa: RUF012 (pydantic copies defaults)


class Check(Frozen):
    """The result of one named check, such as a sanitizer run or a step of the audit."""

    name: str
    result: CheckResult
    detail: str = ""
    findings: tuple[Finding, ...] = ()
    checked_with: str | None = None
    """The outside program that made the check, such as `compute-sanitizer 2026.4.0`."""
    caveat: str | None = None
    """Why a failure may be that program's mistake. It never describes a case, so an agent may read it."""


class Outcome(Frozen):
    """The result of evaluating a candidate. Only one whose status is `ok` can carry a measurement."""

    status: Status
    message: str = ""
    line: int | None = None
    cases: tuple[CaseResult, ...] = ()
    printed: str = ""
    checks: tuple[Check, ...] = ()
    measurement: Measurement | None = None
    leader_failed: bool = False
    """The leader, run beside the candidate, failed a check. This says nothing of the candidate."""
    may_be_the_machine: bool = False
    """Whether the failure may say nothing of the kernel, so that it is not held against it in later calls."""
    busy_s: float = 0.0
    """The candidate's own time on the device."""

    @classmethod
    def rejecting(cls, failure: Failure, message: str, busy_s: float = 0.0) -> Self:
        """Build the outcome of a candidate that this failure rules out."""
        return cls(
            status=failure.status,
            message=message,
            line=failure.line,
            may_be_the_machine=failure.may_be_the_machine,
            busy_s=busy_s,
        )

    @classmethod
    def of_failed_build(cls, status: Status, diagnostics: Sequence[Diagnostic]) -> Self:
        """Build the outcome of a candidate that does not compile, quoting the first diagnostic."""
        first = diagnostics[0] if diagnostics else None
        cause = first.message if first else status
        message = cause if first and status == "unsupported" else f"It does not compile: {cause}"
        return cls(status=status, message=message, line=first.line if first else None)

    @model_validator(mode="after")
    def _failed_kernels_have_no_time(self) -> Self:
        if self.status != "ok" and self.measurement is not None:
            raise ValueError(f"an outcome with status {self.status} cannot carry a measurement")
        return self


class Replayed(Frozen):
    """The result of replaying a stored request: a failure, or a time."""

    failure: Failure | None = None
    latency_ms: float | None = None
