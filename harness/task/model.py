"""A task and its cases, checked and with every shape worked out."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from harness.common.activity import concerning
from harness.common.text import decode_text
from harness.model.artifact import LANGUAGES, Language
from harness.model.buffers import Buffer
from harness.model.errors import HoldoutError, TaskError
from harness.model.failure import Failure
from harness.model.frozen import Frozen
from harness.model.outcome import CaseResult, Purpose
from harness.model.plan import Plan
from harness.model.repairs import Repairs
from harness.task.benchmark import Benchmark
from harness.task.domain import Domain, domain_fields
from harness.task.signature import parse_signature
from harness.task.values import Values
from harness.task.vendor import Vendor

ReferenceTakes = Literal["numpy", "numpy_float64", "torch", "torch_float64"]


class Case(Frozen):
    """One set of sizes, scalars and input values on which a kernel is run."""

    index: int
    """Its position in task.toml, from 0."""
    purpose: Purpose
    scalars: dict[str, int | float]
    """The scalars in signature order, each already rounded to its C type."""
    buffers: tuple[Buffer, ...]
    values: dict[str, Values]
    """What fills each input and inout buffer."""
    size_summary: str
    flops: float | None = None
    expected: dict[str, Values] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The saved outputs, in a task that has no reference to run."""
    in_own_types: bool = False
    """Whether locking found that a `torch_float64` reference cannot answer this case in float64."""
    is_left_out: bool = False
    """Whether locking found this holdout unfit, and left it out of the audit."""

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    @property
    def is_empty(self) -> bool:
        """Whether one of its buffers has no element."""
        return any(buffer.count == 0 for buffer in self.buffers)

    def in_progress(self) -> AbstractContextManager[None]:
        """Name this case if the task's Python is slow, hangs or crashes during the block."""
        if self.purpose == "holdout":
            return concerning(case=f"holdout case {self.index}", is_holdout=True)
        return concerning(case=f"case {self.index} ({self.size_summary})")

    def result(self, plan: Plan | None, failure: Failure | None = None) -> CaseResult:
        """Return the record of a kernel's gates on this case."""
        return CaseResult(
            case_index=self.index,
            purpose=self.purpose,
            size_summary=self.size_summary,
            plan=plan,
            failure=failure,
        )

    def with_values_of(self, other: Case) -> Case:
        """Return this case with the other's input values. A buffer that they do not suit keeps its own."""
        if self.expected:  # Saved outputs are right only for the inputs that they were made from.
            return self
        values = dict(self.values)
        for mine, theirs in zip(self.buffers, other.buffers, strict=True):
            offered = other.values.get(mine.name)
            if offered is None:
                continue
            if offered.kind == "file":
                # Integers from a file may index another buffer, so there every size has to agree.
                fits = (
                    mine.as_seen.shape == theirs.as_seen.shape
                    if mine.element.is_float
                    else self.buffers == other.buffers
                )
                if not fits:
                    continue
            try:
                offered.numbers(mine, self.scalars)
            except TaskError:
                continue
            values[mine.name] = offered
        return self.model_copy(update={"values": values})

    def with_room_of(self, other: Case) -> Case:
        """Return this case with the other's tolerances where they are wider, as larger values need."""
        buffers = tuple(
            mine.model_copy(update={"atol": max(mine.atol, theirs.atol), "rtol": max(mine.rtol, theirs.rtol)})
            for mine, theirs in zip(self.buffers, other.buffers, strict=True)
        )
        return self.model_copy(update={"buffers": buffers})


class Task(Frozen):
    """A checked task: what to compute, its reference, its baseline and its cases."""

    name: str
    folder: Path
    description: str
    signature: str
    kernel_name: str
    reference: Path | None
    """The reference's file. None where the cases have saved outputs."""
    reference_source: str | None
    """The reference's text, if it is written in CUDA."""
    reference_takes: ReferenceTakes
    has_generate: bool
    initial: Path | None
    """The starting kernel's file. None where the vendor call is the baseline."""
    initial_source: str | None
    vendor: Vendor | None
    cases: tuple[Case, ...]
    """Every case, holdouts included. Whatever reaches an agent comes from `visible_cases`."""
    shapes: dict[str, tuple[str, ...]]
    """Each buffer's shape as task.toml writes it. A strided one's is flat."""
    views: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Each strided buffer's own shape and strides."""
    cache: Literal["cold", "warm"]
    allow_fast_math: bool
    launch_timeout_s: float
    assume: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    data_files: tuple[Path, ...]
    domain: Domain | None = None
    """Each scalar's range, which the agent is told. None for a task that states none."""
    languages: tuple[Language, ...] = LANGUAGES
    """Those that a candidate may be written in, if the server allows them too."""
    libraries: Literal["allow", "forbid"] = "allow"
    """Whether host code may launch a library's kernels."""
    is_seeded: bool = False
    """Whether the reference runs on the device, so that a value set is a seed."""
    may_repair: bool = False
    repairs: Repairs | None = None
    """What locking changed. The cases have it already."""
    benchmark: Benchmark | None = None
    """What it was imported from, if that is a published suite."""
    origin: dict[str, Any] | None = None
    """The user's file that the starting kernel was cut from, and how. Judging never uses it."""

    @property
    def domain_fields(self) -> dict[str, int | float | list[int | float]]:
        """The stated domain as task.toml writes it."""
        return domain_fields(self.domain or {}, parse_signature(self.signature))

    @property
    def visible_cases(self) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.purpose != "holdout")

    @property
    def performance_cases(self) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.purpose == "performance")

    @property
    def holdout_cases(self) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.purpose == "holdout" and not case.is_left_out)

    @property
    def python_reference(self) -> Path | None:
        return self.reference if self.reference_source is None else None

    @property
    def reference_name(self) -> str:
        return self.reference.name if self.reference else "the saved outputs"

    @property
    def baseline_name(self) -> str:
        file = self.initial or (self.vendor and self.vendor.file)
        assert file, "a task is loaded only if it has a baseline"
        return file.name

    @property
    def may_canonicalize(self) -> bool:
        """Whether the reference might define `canonicalize`, judged from its text. False is certain."""
        if self.is_seeded:  # Its process refuses one that does.
            return False
        text = decode_text(self.python_reference.read_bytes()) if self.python_reference else ""
        return bool(re.search(r"canonicalize|import\s*\*", text))

    @property
    def fixed_values(self) -> tuple[str, ...]:
        """Buffers that some scored case fills from one file, unshuffled, in the audit too."""
        fixed = set()
        for case in self.performance_cases:
            audited = [case.with_values_of(holdout) for holdout in self.holdout_cases]
            for buffer in case.buffers:
                values = case.values.get(buffer.name)
                if values is None or values.kind != "file" or (values.shuffle and buffer.shape[0] > 1):
                    continue
                if all(other.values[buffer.name].same_data(values) for other in audited):
                    fixed.add(buffer.name)
        return tuple(name for name in self.shapes if name in fixed)


def case_error(task: Task, case: Case, error: TaskError) -> TaskError:
    """Return the error with its case named. For a holdout it is a HoldoutError, which no agent may read."""
    kind = HoldoutError if case.purpose == "holdout" else type(error)
    return kind(f"{task.name}, {case.purpose} case {case.index} ({case.size_summary}): {error}")
