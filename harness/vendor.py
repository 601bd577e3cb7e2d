"""Measures the task's vendor call beside a kernel, by the same protocol."""

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Literal, Self

from harness import stats
from harness.artifact import Artifact
from harness.errors import MachineError, TaskError
from harness.evaluate import Question
from harness.frozen import Frozen
from harness.oracle import HOST_STEP_S
from harness.runner import Failed, Runner, Side
from harness.select import Station
from harness.task.vendor import Vendor
from harness.timing import sample
from harness.value_sets import read_pool
from harness.workers.fleet import Lane


class VendorTimes(Frozen):
    name: str
    status: Literal["measured", "unavailable", "failed"]
    reason: str = ""
    library: str = ""
    """Its name and version."""
    case_ms: dict[int, float] = {}  # noqa: RUF012 (pydantic copies defaults)
    kernel_case_ms: dict[int, float] = {}  # noqa: RUF012
    speedup: stats.Ratio | None = None
    """Of the kernel that ran beside it, against the vendor call."""
    kernel_failed: bool = False
    """That kernel failed a check, which is no fault of the vendor call."""

    @classmethod
    def as_baseline(
        cls, vendor: Vendor, library: str, case_ms: dict[int, float], speedup: stats.Ratio
    ) -> Self:
        return cls(name=vendor.name, status="measured", library=library, case_ms=case_ms, speedup=speedup)

    @property
    def latency_ms(self) -> float:
        return geometric_mean(self.case_ms.values())


def measure_vendor(devices: Lane, question: Question, kernel: Artifact, pool: Path) -> VendorTimes | None:
    """None for a task without one. A vendor call that cannot run never stops the task."""
    vendor = question.task.vendor
    if vendor is None:
        return None
    if devices.info.kind != "gpu":
        return VendorTimes(name=vendor.name, status="unavailable", reason="A vendor call needs a GPU.")
    try:
        # A worker of its own: no candidate may find the library's memory, which holds answers.
        return devices.call_fresh(_MeasureVendor(question, vendor, kernel, pool), VendorTimes)
    except (TaskError, MachineError) as error:
        return VendorTimes(name=vendor.name, status="failed", reason=str(error)[:400])


def load_library(vendor: Vendor, station: Station) -> str:
    """Returns its name and version. It takes seconds, so this comes before the GPU's lock is taken."""
    station.pulse(HOST_STEP_S)
    try:
        return f"{vendor.library} {importlib.import_module(vendor.library).__version__}"
    except Exception as error:
        raise TaskError(f"{vendor.library} does not load in kernel-mcp's environment: {error}") from error


@dataclass(frozen=True)
class _MeasureVendor:
    question: Question
    vendor: Vendor
    kernel: Artifact
    pool: Path

    def run(self, station: Station) -> VendorTimes:
        if importlib.util.find_spec(self.vendor.library) is None:
            reason = f"{self.vendor.library} is not installed in kernel-mcp's environment."
            return VendorTimes(name=self.vendor.name, status="unavailable", reason=reason)
        library = load_library(self.vendor, station)
        runner = Runner(station.device, self.question.task)
        sides: dict[Side, Artifact | Vendor] = {"vendor": self.vendor, "candidate": self.kernel}
        try:
            samples = {
                case.index: sample(
                    runner, case, sides, read_pool(self.pool, case), self.question.schedules[case.index]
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
