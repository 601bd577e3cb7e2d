"""Runs an audit's jobs: one fresh worker draws the values, and another audits each leader on them."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from harness.check.sanitize import has_small_case
from harness.jobs.audit import AuditLeader, DrawForAudit, Drawn
from harness.jobs.context import EvalContext
from harness.jobs.head_start import HeadStart
from harness.jobs.vendor import MeasureVendor
from harness.model.artifact import Artifact
from harness.model.audit import Audit
from harness.model.errors import MachineError
from harness.model.locked_task import LockedTask
from harness.model.outcome import Check
from harness.orchestration.building import Builder
from harness.orchestration.nvcc_baseline import NvccBaseline, build_nvcc_baseline, compare_with_nvcc
from harness.orchestration.vendor import measure_vendor
from harness.task.value_sets import RANKED
from harness.task.vendor import Vendor
from harness.workers.fleet import DeviceQueue
from harness.workers.watch import KilledByOutputs, WorkerDied


class AuditOne(Protocol):
    """Audits a leader. `follows_a_fault` is as in `AuditLeader`."""

    def __call__(self, leader: Artifact, follows_a_fault: bool = False) -> Audit: ...


@dataclass(frozen=True)
class Auditor:
    """Audits leaders of one locked task, all on the same new values at first."""

    devices: DeviceQueue
    lock: LockedTask
    context: EvalContext
    folder: Path
    drawn: Drawn
    nvcc_baseline: Future[NvccBaseline]
    builder: Builder

    def audit(self, leader: Artifact, follows_a_fault: bool = False) -> Audit:
        """Check and measure one leader, and time it beside the vendor call and nvcc's build, where they exist."""
        vendor = self.lock.vendor
        job = AuditLeader(self.context, leader, self.folder, self.drawn, follows_a_fault)
        if not (vendor and vendor.speedup):
            return self._judge(job)
        if isinstance(self.context.baseline, Vendor):
            return self._judge(job).against(vendor)
        # The vendor's library takes as long to load as the audit to run.
        with ThreadPoolExecutor(1) as background:
            # Not on the audit's own values, which the leader must not have met.
            pool = self.context.values_folder / RANKED
            times = background.submit(measure_vendor, self.devices, self.context, leader, pool, self.builder)
            try:
                return self._judge(job).beside(times.result())
            except MachineError:  # A second try must not erase a wrong result.
                if (found := times.result()) and found.kernel_failed:
                    return Audit.of([]).failed_beside("the vendor call")
                raise

    def _judge(self, job: AuditLeader) -> Audit:
        audit = self._run_checks(job)
        # With a measurement, `first_sight` can have failed only on its times.
        if audit.measurement and (fault := audit.fault) and fault.name == "first_sight":
            audit = self._on_another_draw(job, fault)
        if audit.measurement is None:
            return audit
        return compare_with_nvcc(self.devices, self.context, self.nvcc_baseline.result(), job.leader, audit)

    def _on_another_draw(self, job: AuditLeader, slow: Check) -> Audit:
        """Repeat the whole audit of a leader that was right, but `slow` at first sight.

        That rests on a few launches, which noise can delay. Timing them again takes values that it has never met.
        """
        folder = self.folder / f"again-{secrets.token_hex(8)}"
        with _drawing(self.devices, _draw_job(self.builder, self.context, folder)) as drawn:
            audit = self._run_checks(replace(job, folder=folder, drawn=drawn))
        (again,) = (check for check in audit.checks if check.name == slow.name)
        detail = f"{again.detail} On an earlier draw: {slow.detail}".lstrip()
        return Audit.of([*audit.checks, again.model_copy(update={"detail": detail})], audit.measurement)

    def _run_checks(self, job: AuditLeader) -> Audit:
        # The baseline has just completed these cases, so a second death is the leader's doing.
        for _ in range(2):
            try:
                return self.devices.call_fresh(job, Audit)
            except KilledByOutputs as killed:
                return Audit.of([Check(name="new_values", result="failed", detail=str(killed))])
            except WorkerDied:
                continue
        self.devices.fleet.warm_up()  # Raises if the deaths came from shutting down.
        return Audit.of([Check(name="new_values", result="failed", detail="It killed two workers.")])


def start_audit_workers(devices: DeviceQueue, lock: LockedTask, context: EvalContext) -> None:
    """Have the fresh workers that an audit takes on their way. The usual spare draws its values."""
    task, fleet = context.task, devices.fleet
    fleet.prepare_spares(usual := HeadStart.of(task, context.baseline))
    fleet.expect(None, usual)
    fleet.expect(AuditLeader, HeadStart.of(task, context.baseline, sanitizes=has_small_case(task)))
    if task.vendor and lock.vendor and lock.vendor.speedup and not isinstance(context.baseline, Vendor):
        fleet.expect(MeasureVendor, HeadStart.of(task, context.baseline, library=task.vendor.library))


@contextlib.contextmanager
def open_audit(builder: Builder, lock: LockedTask, name: str) -> Iterator[Auditor]:
    """Draw new values into the store's folder `audits/NAME`, and remove them afterwards."""
    context, folder = builder.eval_context(lock), builder.store / "audits" / name
    start_audit_workers(builder.devices, lock, context)
    job = _draw_job(builder, context, folder)  # Else it would queue behind nvcc.
    # nvcc works while the values are drawn and the leader is checked. Only a measured leader waits for it.
    background = ThreadPoolExecutor(1)
    nvcc_baseline = background.submit(build_nvcc_baseline, builder, context)
    background.shutdown(wait=False)
    with _drawing(builder.devices, job) as drawn:
        yield Auditor(builder.devices, lock, context, folder, drawn, nvcc_baseline, builder)


def _draw_job(builder: Builder, context: EvalContext, folder: Path) -> DrawForAudit:
    return DrawForAudit(context, builder.reference(context.task), folder)


@contextlib.contextmanager
def _drawing(devices: DeviceQueue, job: DrawForAudit) -> Iterator[Drawn]:
    """Draw the job's values into its folder, and remove them afterwards."""
    shutil.rmtree(job.folder, ignore_errors=True)
    try:
        yield devices.call_fresh(job, Drawn)
    finally:
        shutil.rmtree(job.folder, ignore_errors=True)
