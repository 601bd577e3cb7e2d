"""The front door for judging kernels. Each method hands its work to `orchestration/` or to one job."""

import contextlib
import copy
import dataclasses
import functools
import math
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Self

from harness.backends.choice import resolve_devices
from harness.compile.toolchain import Toolchain
from harness.jobs.baseline_error import MeasureBaselineError
from harness.jobs.context import EvalContext
from harness.jobs.evaluate import Evaluate
from harness.jobs.head_start import has_spare_cores
from harness.jobs.profile import ProfileCase
from harness.jobs.reference_shapes import FindReferenceShapes, ReferenceShapes
from harness.jobs.regression import CheckRegression
from harness.jobs.rehearse import Rehearsal, Rehearse
from harness.jobs.replay import Replay
from harness.measure.runner import Contender
from harness.measure.stats import combined_ratio
from harness.model.artifact import HOST_LIMIT_S, Artifact, Compiled, Language
from harness.model.baseline_error import BaselineDeviations
from harness.model.device import DeviceInfo, model_of
from harness.model.errors import MachineError
from harness.model.failure import Failure
from harness.model.locked_task import LockedTask
from harness.model.outcome import Check, Depth, Outcome, Replayed
from harness.model.profile import Profiled
from harness.model.regression import RegressionResult, RegressionTerms
from harness.model.sweep import Sweep
from harness.orchestration.auditing import AuditOne, open_audit, start_audit_workers
from harness.orchestration.building import ARTIFACTS, Builder
from harness.orchestration.evaluating import run_evaluation
from harness.orchestration.locking import lock_task, require_room, time_vendor
from harness.orchestration.sweeping import Sweeper
from harness.profile.ceilings import roofline
from harness.record.needs import what_is_lacking
from harness.task import Case, Task
from harness.task.replay_request import ReplayRequest
from harness.tune.variants import Variants
from harness.workers.compilers import Compilers
from harness.workers.devices import open_devices
from harness.workers.fleet import DeviceQueue, Fleet
from harness.workers.watch import KilledByOutputs

__all__ = ["Referee", "combined_ratio", "roofline"]


class Referee:
    """Compiles, locks, evaluates and audits, all in worker processes. Thread-safe.

    `store` is a folder of its own for locked tasks, their values and artifacts. A `spare` worker takes over
    at once after a crash, and is of no use to a single job. With `unconfined`, host code runs with no jail.
    `builders` is how many sources may compile at once, if not the default for this machine's cores.
    """

    compile_timeout_s = 60.0
    host_limit_s = HOST_LIMIT_S

    def __init__(
        self,
        device: str,
        store: Path,
        precompiled: Path | None = None,
        ray: str | None = None,
        spare: bool = True,
        unconfined: bool = False,
        builders: int | None = None,
    ) -> None:
        self.store = store.resolve()
        devices = resolve_devices(device, on_cluster=bool(ray))
        self.devices = DeviceQueue(Fleet(functools.partial(open_devices, devices, self.store, ray, spare)))
        compilers = Compilers(self.store / ARTIFACTS, precompiled and precompiled.resolve(), builders)
        self._builder = Builder(
            self.store, self.devices, compilers, self.compile_timeout_s, not unconfined, self.host_limit_s
        )

    @classmethod
    @contextlib.contextmanager
    def temporary(
        cls, device: str, precompiled: Path | None = None, *, spare: bool = True, unconfined: bool = False
    ) -> Iterator[Self]:
        """Open a referee that leaves nothing behind, for work outside a session."""
        with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as store:
            referee = cls(device, Path(store), precompiled, spare=spare, unconfined=unconfined)
            try:
                referee.warm_up()
                yield referee
            finally:
                referee.close()

    def serving(self, agent: str, locked: DeviceInfo | None = None) -> Self:
        """Return this referee queueing in an agent's name, for devices of `locked`'s model if it has any."""
        view = copy.copy(self)
        view.devices = DeviceQueue(self.devices.fleet, agent, model_of(locked) if locked else None)
        view._builder = dataclasses.replace(self._builder, devices=view.devices)
        return view

    def warm_up(self) -> None:
        """Start the workers, without waiting for them."""
        self._builder.compilers.warm_up()
        self.devices.fleet.warm_up()

    def close(self) -> None:
        self._builder.compilers.close()
        self.devices.fleet.close()

    @property
    def device(self) -> DeviceInfo:
        return self.devices.info

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return self._builder.compilers.describe()

    def lacking(self, language: Language) -> str | None:
        """Return why candidates in this language cannot be judged here, with the fix, or None if they can."""
        return what_is_lacking(language, self.device.traits.is_hardware, self._builder.is_confined)

    def compile_source(
        self, source: str, include_dirs: tuple[Path, ...] = (), allow_fast_math: bool = True
    ) -> Compiled:
        """Compile a source that belongs to no task."""
        return self._builder.compile_source(source, include_dirs, allow_fast_math)

    def compile(self, task: Task, source: str) -> Compiled:
        """Compile a candidate. A launch rule that fails on a visible case is a compile error."""
        return self._builder.compile(task, source)

    def rehearse(self, lock: LockedTask, compiled: Compiled) -> Compiled:
        """Record a build's host code on the visible cases. An exception in it makes the build a failed one."""
        if not (compiled.artifact and compiled.artifact.host):
            return compiled
        rehearsal = self.devices.call(Rehearse(self.eval_context(lock), compiled.artifact), Rehearsal)
        if rehearsal.built and not rehearsal.failure:  # A failed build may be the machine's fault.
            self._builder.replace(compiled := rehearsal.completed(compiled))
        return rehearsal.applied_to(compiled)

    def artifact(self, lock: LockedTask, source: str) -> Artifact:
        """Return the cached binary of a source that has compiled before, recompiling if needed."""
        return self._builder.artifact(lock, source)

    def forget(self, sources: Container[str]) -> None:
        """Drop the binaries of sources that are unlikely to be used again from memory."""
        self._builder.forget(sources)

    def baseline(self, task: Task) -> Contender:
        """Return the compiled starting kernel, or else the vendor call."""
        return self._builder.baseline(task)

    def eval_context(self, lock: LockedTask) -> EvalContext:
        """Return what a job needs of a locked task, for a caller with a job of its own."""
        return self._builder.eval_context(lock)

    def lock(self, folder: Path, *, with_vendor: bool = True) -> LockedTask:
        """Copy, check and calibrate a task. The same files on the same model of device are locked only once.

        Without `with_vendor`, timing the vendor call is left to `time_vendor`.
        """
        return lock_task(self._builder, folder, with_vendor=with_vendor)

    def time_vendor(self, lock: LockedTask) -> LockedTask:
        """Return a lock with the times of its vendor call, if it has one. They are measured only once."""
        return time_vendor(self._builder, lock)

    def require_room(self, task: Task) -> None:
        """Raise unless every case fits on the device, and the task's value sets on the disk."""
        require_room(task, self.device, self.store)

    def evaluate(
        self,
        lock: LockedTask,
        candidate: Artifact,
        depth: Depth,
        leader: Artifact | None = None,
        allowance_s: float = math.inf,
    ) -> Outcome:
        """Run the gates and, as `depth` asks, time the candidate beside the baseline and any leader."""
        job = Evaluate(self.eval_context(lock), candidate, depth, leader, allowance_s)
        outcome = run_evaluation(self.devices, job)
        if depth == "submit" and outcome.measurement and outcome.measurement.leads and has_spare_cores():
            with contextlib.suppress(MachineError):  # The audit meets it again, and tells of it.
                start_audit_workers(self.devices, lock, job.context)
        return outcome

    def failure_on_unseen_values(self, lock: LockedTask, candidate: Artifact) -> Outcome | None:
        """Submit again, and return any failure with the details that no agent may see."""
        job = Evaluate(self.eval_context(lock), candidate, "submit", None, math.inf, tells_all=True)
        outcome = run_evaluation(self.devices, job)
        return None if outcome.status in ("ok", "unstable") else outcome

    def profile(
        self,
        lock: LockedTask,
        candidate: Artifact,
        case: Case,
        allowance_s: float = math.inf,
        report: Path | None = None,
    ) -> Profiled:
        """Find what limits a candidate on one case. Nsight Compute, where it runs, leaves its file at `report`."""
        ceilings = lock.calibration.ceilings
        job = ProfileCase(self.eval_context(lock), ceilings, candidate, case, allowance_s, report)
        try:
            return self.devices.call(job, Profiled)
        except KilledByOutputs as killed:
            return Profiled(outcome=killed.outcome)

    def sweep(
        self, lock: LockedTask, original: Artifact | None, variants: Variants, allowance_s: float = math.inf
    ) -> Sweep:
        """Check and time every variant, and measure the fastest beside the `original`."""
        return Sweeper(self._builder, lock, allowance_s).sweep(original, variants)

    @contextlib.contextmanager
    def auditing(self, lock: LockedTask, name: str) -> Iterator[AuditOne]:
        """Draw new values, and give a function that audits one leader on them. No two callers share a `name`."""
        with open_audit(self._builder, lock, name) as auditor:
            yield auditor.audit

    def compile_for(
        self,
        request: ReplayRequest,
        source: str,
        include_dirs: tuple[Path, ...] = (),
        signature: str | None = None,
    ) -> Compiled:
        """Compile a source in any language for a stored request, whose arguments are its default signature."""
        return self._builder.compile_for(request, source, include_dirs, signature)

    def replay(self, request: ReplayRequest, folder: Path, artifact: Artifact) -> Replayed:
        """Check and time a kernel on a stored request, whose paths start at `folder`."""
        try:
            return self.devices.call(Replay(request, folder, artifact), Replayed)
        except KilledByOutputs as killed:
            return Replayed(failure=Failure(status="wrong_result", message=str(killed)))

    def check_regression(
        self, task: Task, approved: Artifact, changed: Artifact | None, terms: RegressionTerms
    ) -> RegressionResult:
        """Run the audit's checks on `changed`, or else on `approved`, and time it against `approved`."""
        job = CheckRegression(task, approved, changed, self._builder.reference(task), terms)
        try:
            return self.devices.call(job, RegressionResult)
        except KilledByOutputs as killed:
            check = Check(name="its outputs", result="failed", detail=str(killed))
            return RegressionResult(checks=(check,), culprit="changed" if changed else "approved")

    def baseline_error(
        self,
        task: Task,
        case: Case,
        baseline: Contender | None,
        *,
        with_sensitivity: bool = False,
        most_work_s: float = math.inf,
    ) -> BaselineDeviations:
        """Measure how far a draft task's baseline is from its reference on one case."""
        job = MeasureBaselineError(
            task, case, baseline, self._builder.reference(task), with_sensitivity, most_work_s
        )
        return self.devices.call(job, BaselineDeviations)

    def reference_shapes(self, task: Task) -> list[dict[str, tuple[int, ...]]]:
        """Return, for each case of a draft task, the shapes of what its Python reference returns."""
        return self.devices.call(FindReferenceShapes(task), ReferenceShapes).shapes
