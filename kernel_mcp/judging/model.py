"""A solution that waits to be judged, and the ruling on it."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from harness.model.device import Timer
from harness.model.frozen import Frozen
from harness.model.outcome import Check, Measurement
from kernel_mcp.report.fast_p import counted_speedup

SolutionVerdict = Literal[
    "faster",
    "same",
    "slower",
    "wrong_result",
    "failed_audit",
    "runtime_error",
    "compile_error",
    "timeout",
    "unreadable",
    "unsupported",
    "not_installed",
    "task_refused",
    "error",
]
VERDICTS: tuple[SolutionVerdict, ...] = get_args(SolutionVerdict)
NOT_JUDGED: tuple[SolutionVerdict, ...] = ("unsupported", "not_installed", "task_refused", "error")
"""The verdicts that say nothing of whether the solution is right."""


class Ruling(Frozen):
    """The verdict on one solution, and what it rests on."""

    verdict: SolutionVerdict
    reason: str
    run_id: str | None = None
    """Its session. There is none where nothing could be tried."""
    measurement: Measurement | None = None
    """The audit's. Only a correct solution has one."""
    checks: tuple[Check, ...] = ()
    """The audit's checks."""
    failed_case: int | None = None
    max_error: str | None = None
    """The largest absolute error on the case that failed."""
    device: str | None = None
    timer: Timer | None = None
    is_unconfined: bool = False
    task_repairs: tuple[str, ...] = ()
    """What locking changed in its task."""
    at: float = Field(default_factory=time.time)

    @property
    def speedup(self) -> float | None:
        """What it counts for in fast_p, or None if it is not correct."""
        if self.measurement is None:
            return None
        return counted_speedup(self.measurement.speedup.value, is_faster=self.verdict == "faster")


UNREACHED = Ruling(verdict="error", reason="The command was interrupted before it was judged.")


@dataclass(frozen=True)
class Solution:
    """One answer to one task, as a candidate's source."""

    agent: str
    task: str
    name: str
    """Its file's name, or the name that its solution file gives."""
    file: Path
    source: str = ""
    sample: int | None = None
    """KernelBench's sample id."""
    refusal: Ruling | None = None
    """The ruling on one that could not be made into a candidate."""
