"""Measures the task's vendor call beside a kernel, by the same protocol."""

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from harness.check.reference import HOST_STEP_S
from harness.jobs.context import EvalContext
from harness.measure import stats
from harness.measure.runner import Failed, Runner, Side
from harness.measure.timing import sample
from harness.model.artifact import Artifact
from harness.model.errors import TaskError
from harness.model.vendor_times import VendorTimes
from harness.task.vendor import Vendor
from harness.workers.context import WorkerContext


def load_library(vendor: Vendor, worker: WorkerContext) -> str:
    """Import the vendor's library, and return its name and version.

    It takes seconds, so call this before the GPU's lock is taken.
    """
    worker.heartbeat(HOST_STEP_S)
    try:
        return f"{vendor.library} {importlib.import_module(str(vendor.library)).__version__}"
    except Exception as error:
        raise TaskError(f"{vendor.library} does not load in kernel-mcp's environment: {error}") from error


@dataclass(frozen=True)
class MeasureVendor:
    """The job that times the vendor call paired with a kernel, on the value sets in `pool`."""

    context: EvalContext
    vendor: Vendor
    kernel: Artifact
    pool: Path
    built: Artifact | None = None
    """The vendor's file, if it is written as a candidate."""

    def run(self, worker: WorkerContext) -> VendorTimes:
        if self.vendor.library and importlib.util.find_spec(self.vendor.library) is None:
            reason = f"{self.vendor.library} is not installed in kernel-mcp's environment."
            return VendorTimes(name=self.vendor.name, status="unavailable", reason=reason)
        library = self.built.toolchain if self.built else load_library(self.vendor, worker)
        runner = Runner(worker.device, self.context.task)
        sides: dict[Side, Artifact | Vendor] = {"vendor": self.built or self.vendor, "candidate": self.kernel}
        try:
            samples = {
                case.index: sample(
                    runner, case, sides, runner.read_pool(self.pool, case), self.context.schedules[case.index]
                )
                for case in runner.task.performance_cases
            }
        except Failed as failed:
            if failed.side == "vendor":
                raise TaskError(f"{self.vendor.file.name} failed a check. {failed}") from None
            reason = "The kernel beside it failed a check."
            return VendorTimes(name=self.vendor.name, status="failed", reason=reason, kernel_failed=True)
        return VendorTimes(
            name=self.vendor.name,
            status="measured",
            library=library,
            case_ms={index: case["vendor"].latency_ns / 1e6 for index, case in samples.items()},
            kernel_case_ms={index: case["candidate"].latency_ns / 1e6 for index, case in samples.items()},
            speedup=stats.paired_ratio(
                [(c["vendor"].rounds, c["candidate"].rounds) for c in samples.values()]
            ),
        )
