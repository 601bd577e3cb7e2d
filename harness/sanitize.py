"""compute-sanitizer's four checks, on the cases small enough for it."""

from collections.abc import Sequence

from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.device import SANITIZER_TOOLS, SanitizerReport, Sanitizing, Trial
from harness.outcome import Check
from harness.runner import Runner
from harness.task import Case

SMALL_CASE_BYTES = 32 << 20


def run_sanitizers(
    runner: Runner, candidate: Artifact, baseline: Artifact, cases: Sequence[tuple[Case, ValueSet]]
) -> list[Check]:
    device = runner.device
    small = [(case, values) for case, values in cases if case.nbytes <= SMALL_CASE_BYTES]
    if not isinstance(device, Sanitizing):
        return _not_run("It needs a GPU; the simulator checks bounds and shared-memory races in every run.")
    if not small:
        return _not_run(f"No case is under {SMALL_CASE_BYTES >> 20} MiB.")

    def watch(artifact: Artifact) -> list[SanitizerReport]:
        return device.sanitize(
            [(runner.workload(case), Trial(runner.program(artifact, case), values)) for case, values in small]
        )

    reports = watch(candidate)
    runner.busy_s += max((report.busy_s for report in reports), default=0.0)
    if not reports:
        return _not_run("compute-sanitizer is not installed. It comes with the CUDA toolkit.")
    # Without this control, a kernel could escape a check by crashing or stalling the tool.
    is_unclear = any(not report.completed and not report.findings for report in reports)
    controls = watch(baseline) if is_unclear else reports
    return [_judge(report, control) for report, control in zip(reports, controls, strict=True)]


def _judge(report: SanitizerReport, control: SanitizerReport) -> Check:
    if report.findings:
        return Check(
            name=report.tool, result="failed", detail=report.findings[0].message, findings=report.findings
        )
    if report.completed:
        return Check(name=report.tool, result="passed")
    if control.completed:
        detail = "The kernel did not run to its end under this tool, though the baseline does."
        return Check(name=report.tool, result="failed", detail=detail)
    return Check(name=report.tool, result="not_run", detail=f"It does not work here: {control.log}")


def _not_run(reason: str) -> list[Check]:
    return [Check(name=tool, result="not_run", detail=reason) for tool in SANITIZER_TOOLS]
