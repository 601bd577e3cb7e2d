"""Has a task's vendor call timed, in a worker of its own."""

from pathlib import Path

from harness.jobs.context import EvalContext
from harness.jobs.vendor import MeasureVendor
from harness.model.artifact import Artifact
from harness.model.errors import MachineError, TaskError, UnsupportedError
from harness.model.vendor_times import VendorTimes
from harness.orchestration.building import Builder
from harness.workers.fleet import DeviceQueue
from harness.workers.watch import KilledByOutputs


def measure_vendor(
    devices: DeviceQueue, context: EvalContext, kernel: Artifact, pool: Path, builder: Builder | None = None
) -> VendorTimes | None:
    """Time the task's vendor call beside a kernel, or return None if the task has none.

    A vendor call that cannot run is reported in the result, and never stops the task. One that is written as a
    candidate needs the `builder`.
    """
    vendor = context.task.vendor
    if vendor is None:
        return None
    if vendor.source is None and not devices.info.traits.is_hardware:
        return VendorTimes(name=vendor.name, status="unavailable", reason="A vendor call needs a GPU.")
    try:
        built = builder.vendor(context.task) if builder else None
        # A worker of its own: no candidate may find the library's memory, which holds answers.
        return devices.call_fresh(MeasureVendor(context, vendor, kernel, pool, built), VendorTimes)
    except UnsupportedError as error:
        return VendorTimes(name=vendor.name, status="unavailable", reason=str(error)[:400])
    except KilledByOutputs:
        reason = "The kernel beside it failed a check."
        return VendorTimes(name=vendor.name, status="failed", reason=reason, kernel_failed=True)
    except (TaskError, MachineError) as error:
        return VendorTimes(name=vendor.name, status="failed", reason=str(error)[:400])
