"""Runs a task's cases on a device, and meters the candidate's share of the time."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeGuard

from harness.backends.interface import TIMED, Device, Program, Run, Trial, VendorCall, Workload
from harness.common.activity import concerning
from harness.launch.planner import plan_launches
from harness.model.artifact import Artifact
from harness.model.buffers import ValueSet
from harness.model.errors import LaunchRuleError
from harness.model.failure import Failure
from harness.record.decoys import draw_decoys
from harness.record.recorder import Recorder, Recordings, Setback, Subject, Values
from harness.record.summary import plan_of
from harness.seeded.sets import SeededSets
from harness.task import Case, Task
from harness.task.python_reference import PythonReference
from harness.task.value_sets import RANKED, read_pool, seed_file, set_folder, set_folders, write_set
from harness.task.vendor import Vendor

if TYPE_CHECKING:
    from harness.model.dtypes import Array

Side = Literal["baseline", "leader", "reference", "vendor", "candidate"] | int
"""Whose launch a trial is. A number is one of a sweep's variants, whose time counts as the candidate's."""
Contender = Artifact | Vendor


def has_host_code(contender: Contender) -> TypeGuard[Artifact]:
    return isinstance(contender, Artifact) and contender.host is not None


class Failed(Exception):
    """A run was not accepted."""

    def __init__(
        self, case: Case, failure: Failure, side: Side = "candidate", is_kernel_fault: bool = True
    ) -> None:
        super().__init__(f"Case {case.index} ({case.size_summary}): {failure.message}")
        self.case, self.failure, self.side = case, failure, side
        self.is_kernel_fault = is_kernel_fault
        """False if it was host code that failed, while it was being recorded."""


class Runner:
    """Runs trials of one task on one device, and stops a candidate that uses up its allowance of time."""

    def __init__(self, device: Device, task: Task, allowance_s: float = math.inf) -> None:
        self.device, self.task = device, task
        self.traits = device.info.traits
        self.busy_s = 0.0
        self._allowance_s = allowance_s
        self.most_work_s = math.inf
        self.work_s: list[float] = []
        """The simulator's limit on one run, and what each run has taken."""
        self.seeded = SeededSets(device, task) if task.is_seeded else None

    @property
    def is_spent(self) -> bool:
        return self.busy_s > self._allowance_s

    def sets_in(self, pool: str) -> int:
        """Return how many value sets each case has in a pool.

        The simulator needs a second only to run a kernel twice in a row.
        """
        if not self.traits.times_are_exact:
            return 3
        return 1 if pool == RANKED else 2

    def write_set(self, pool: Path, case: Case, number: int, values: ValueSet) -> None:
        """Store one of a case's value sets in a pool: its arrays, or its seed."""
        folder = set_folder(pool, case.index, number)
        if self.seeded:
            self.seeded.write(seed_file(folder), values)
        else:
            write_set(folder, case.buffers, values)

    def read_pool(self, pool: Path, case: Case) -> list[ValueSet]:
        if self.seeded:
            return [self.seeded.read(seed_file(folder), case) for folder in set_folders(pool, case)]
        return read_pool(pool, case)

    @cached_property
    def python_reference(self) -> PythonReference:
        return PythonReference(self.task)

    @cached_property
    def canonicalize(self) -> Callable[[dict[str, Array]], Mapping[str, Array]] | None:
        # A reference may import a whole framework, so it is loaded beside candidates only if need be.
        return self.python_reference.canonicalize if self.task.may_canonicalize else None

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.device, self.task.include_dirs, self.task.launch_timeout_s)

    def subject(self, case: Case, inputs: Values) -> Subject:
        """Return a case as host code meets it. Of `inputs`, only the static ones are used."""

        def decoys() -> Values:
            if self.seeded:
                return self.seeded.decoys(case)
            with case.in_progress():
                return draw_decoys(self.task, case, self.python_reference if self.task.has_generate else None)

        return Subject(
            case.buffers, case.scalars, {b.name: inputs[b.name] for b in case.buffers if b.static}, decoys
        )

    def prepare(
        self, contender: Contender, work: Sequence[tuple[Case, Values]], side: Side = "candidate"
    ) -> None:
        """Record any host code on all these cases at once, which saves starting a jail for each.

        A failure is raised later, by `program`, when its case is reached.
        """
        if has_host_code(contender) and work:
            self._record(contender, work, side)

    def program(
        self, artifact: Artifact, case: Case, side: Side = "candidate", values: ValueSet | None = None
    ) -> Program:
        """Plan an artifact's launches for a case, or record them. Raise `Failed` if that gives no legal launch.

        Host code needs `values`, which may be any of the sets that it will run on: they share their static inputs.
        """
        if artifact.host:
            return self._recorded(artifact, case, side, values.inputs if values else {})
        try:
            return Program(
                artifact,
                plan_launches(artifact, case.scalars, case.buffers, self.device.info, self.task.signature),
            )
        except LaunchRuleError as error:
            raise Failed(
                case, Failure(status="runtime_error", message=str(error), line=error.line), side
            ) from error

    def work(
        self, contender: Contender, case: Case, side: Side, values: ValueSet | None = None
    ) -> Program | VendorCall:
        """Return what a trial runs for this contender: a planned program or a vendor call."""
        if isinstance(contender, Vendor):
            return VendorCall(contender, case.scalars)
        return self.program(contender, case, side, values)

    def _record(
        self, artifact: Artifact, work: Sequence[tuple[Case, Values]], side: Side
    ) -> Recordings | Setback:
        before = self.recorder.busy_s
        found = self.recorder.record(artifact, [self.subject(case, inputs) for case, inputs in work])
        self._charge(side, self.recorder.busy_s - before)
        return found

    def _recorded(self, artifact: Artifact, case: Case, side: Side, inputs: Values) -> Program:
        found = self._record(artifact, [(case, inputs)], side)
        if isinstance(found, Setback):
            raise Failed(case, found.failure, side, found.is_kernel_fault)
        launches = (
            step for recording in found.values() for call in recording.calls for step in call.launches
        )
        used = next((step.library for step in launches if step.library), None)
        if used and self.task.libraries == "forbid" and side not in ("baseline", "vendor"):
            message = (
                f"This task forbids libraries, and the host code launches a kernel of {used}. Write your own."
            )
            raise Failed(case, Failure(status="runtime_error", message=message), side, is_kernel_fault=False)
        return Program(artifact, plan_of(found[TIMED].calls[0]), found)

    def _charge(self, side: Side, seconds: float) -> None:
        if side == "candidate" or isinstance(side, int):
            self.busy_s += seconds

    @contextlib.contextmanager
    def judging(self, case: Case, side: Side) -> Iterator[None]:
        """Name this case and side, if the task's Python fails during the block."""
        with case.in_progress(), concerning(outputs_of=side):
            yield

    def workload(self, case: Case) -> Workload:
        task = self.task
        return Workload(case.buffers, task.cache, task.launch_timeout_s, self.canonicalize, self.most_work_s)

    def attempt(self, case: Case, trials: Sequence[tuple[Side, Trial]]) -> list[Run]:
        """Run the trials up to the first failure, which is then in the last run."""
        sides = collections.deque(side for side, _ in trials)

        def meter(run: Run) -> bool:
            self._charge(sides.popleft(), run.busy_s)
            return self.is_spent

        workload = self.workload(case)
        if canonicalize := workload.canonicalize:

            def canonicalize_in_turn(outputs: dict[str, Array]) -> Mapping[str, Array]:
                with concerning(outputs_of=sides[0]):
                    return canonicalize(outputs)

            workload = dataclasses.replace(workload, canonicalize=canonicalize_in_turn)
        with case.in_progress():
            if self.seeded:
                self.seeded.answer_ahead(trial.values for _, trial in trials)
            runs = self.device.run(workload, [trial for _, trial in trials], meter)
        self.work_s += [run.work_s for run in runs if run.work_s]
        if self.is_spent and not runs[-1].failure:
            message = "The session's device seconds ran out before this kernel's runs were complete."
            raise Failed(case, Failure(status="timeout", message=message))
        return runs

    def run(self, case: Case, trials: Sequence[tuple[Side, Trial]]) -> list[Run]:
        """Run all the trials, or raise `Failed`."""
        runs = self.attempt(case, trials)
        if runs[-1].failure:
            raise Failed(case, runs[-1].failure, trials[len(runs) - 1][0])
        return runs
