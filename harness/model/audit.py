"""The result of a leader's final audit."""

from collections.abc import Sequence

from harness.model.frozen import Frozen
from harness.model.nvcc_comparison import NvccComparison
from harness.model.outcome import Check, Measurement
from harness.model.vendor_times import VendorTimes

SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


SANITIZER_CHECKS = (*SANITIZER_TOOLS, "simulator")


CHECKS = ("holdout", "new_values", "holdout_values", *SANITIZER_CHECKS, "first_sight", "measurement")
LIVE = "live"
"""The check that only host code has. It is listed where it was made."""


class Audit(Frozen):
    """One leader's audit. The checks' details may describe a holdout: they are for the operator alone."""

    checks: tuple[Check, ...]
    measurement: Measurement | None = None
    vendor: VendorTimes | None = None
    """The vendor call, measured beside this leader."""
    nvcc: NvccComparison | None = None
    """This leader beside nvcc's build of the starting kernel. Its times play no part in `passed`."""

    @property
    def passed(self) -> bool:
        return self.measurement is not None and all(check.result != "failed" for check in self.checks)

    @property
    def fault(self) -> Check | None:
        """The first check that found something wrong. To be measured as no faster is not wrong."""
        failed = (check for check in self.checks if check.result == "failed")
        return next(
            (check for check in failed if not (check.name == "measurement" and self.measurement)), None
        )

    @property
    def sanitizer(self) -> str | None:
        """The compute-sanitizer that took part, with its version."""
        return next((check.checked_with for check in self.checks if check.checked_with), None)

    @property
    def caveats(self) -> list[str]:
        """Why a failed check may be compute-sanitizer's mistake."""
        return [check.caveat for check in self.checks if check.caveat]

    @classmethod
    def of(cls, checks: Sequence[Check], measurement: Measurement | None = None) -> "Audit":
        """Build an audit that lists every check, marking those that were not reached as not run."""
        by_name = {check.name: check for check in checks}
        names = [*CHECKS]
        if LIVE in by_name:
            names.insert(names.index(SANITIZER_CHECKS[0]), LIVE)
        return cls(
            checks=tuple(by_name.get(name, Check(name=name, result="not_run")) for name in names),
            measurement=measurement,
        )

    def beside(self, vendor: VendorTimes | None) -> "Audit":
        """Return this audit with the vendor call's times added.

        If the leader gave a wrong result beside the vendor call, the audit fails: a wrong result counts
        wherever it was seen.
        """
        if vendor and vendor.kernel_failed and self.measurement is not None:
            return self.failed_beside("the vendor call")
        return self.model_copy(update={"vendor": vendor})

    def failed_beside(self, rival: str) -> "Audit":
        """Return this audit as failed, because the leader failed a check while it was timed beside `rival`."""
        detail = f"It failed a check when run beside {rival}."
        return Audit.of([*self.checks, Check(name="measurement", result="failed", detail=detail)])

    def against(self, baseline: VendorTimes) -> "Audit":
        """Return this audit with vendor times taken from its own measurement.

        Use this where the vendor call is the baseline, so that the audit has already timed it.
        """
        if self.measurement is None:
            return self
        times = {case.case_index: case.baseline_ms for case in self.measurement.cases}
        return self.beside(
            baseline.model_copy(update={"case_ms": times, "speedup": self.measurement.speedup})
        )
