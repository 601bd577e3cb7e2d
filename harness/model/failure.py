"""Why a run was not accepted."""

from typing import Literal

from harness.model.frozen import Frozen

FailureStatus = Literal["wrong_result", "runtime_error", "timeout", "unsupported"]


class Mismatch(Frozen):
    """How one output differs from the reference. Values are text because JSON has no NaN."""

    buffer: str
    count: int
    total: int
    first_index: tuple[int, ...]
    got: str
    want: str
    bounds: tuple[tuple[int, int], ...]
    """For each dimension, the lowest and highest index of a wrong element."""
    unwritten: int = 0
    first_unwritten: tuple[int, ...] | None = None
    max_error: str


class Failure(Frozen):
    """Why one run of a kernel was rejected."""

    status: FailureStatus
    message: str
    """The whole explanation: what happened, where, and what to do."""
    line: int | None = None
    mismatches: tuple[Mismatch, ...] = ()
    may_be_the_machine: bool = False
    """Whether another program may be the cause, as when the GPU's memory ran out."""


class Finding(Frozen):
    """One problem that a sanitizer found, with its source line if known."""

    line: int | None
    message: str
