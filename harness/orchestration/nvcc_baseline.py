"""Has the starting kernel built by nvcc, and a leader measured beside that build.

Every kernel is ranked as NVRTC builds it. Where NVRTC makes slower code of the starting kernel than nvcc
does, a leader can win here and yet lose to what its user runs today.
"""

import dataclasses
import math

from harness.jobs.context import EvalContext
from harness.jobs.evaluate import Evaluate
from harness.measure.timing import Unstable
from harness.model.artifact import Artifact
from harness.model.audit import Audit
from harness.model.errors import MachineError
from harness.model.nvcc_comparison import NvccComparison
from harness.model.outcome import Outcome
from harness.orchestration.building import Builder
from harness.orchestration.evaluating import run_evaluation
from harness.workers.fleet import DeviceQueue

NvccBaseline = Artifact | str
"""nvcc's build of the starting kernel, or else the reason why there is none."""


def build_nvcc_baseline(builder: Builder, context: EvalContext) -> NvccBaseline:
    """Build the starting kernel with nvcc. This does not use the device, and a failure is not raised."""
    if not builder.devices.info.traits.is_hardware:
        return "That needs a GPU."
    if not isinstance(context.baseline, Artifact):
        return "The baseline is the vendor call."
    if context.baseline.host:
        return "The baseline has host code, so it is already built as its user builds it."
    try:
        compiled = builder.rebuild_with_nvcc(context.task, context.baseline)
    except MachineError as error:
        return str(error)
    return compiled.artifact or compiled.diagnostics[0].message


def compare_with_nvcc(
    devices: DeviceQueue, context: EvalContext, baseline: NvccBaseline, leader: Artifact, audit: Audit
) -> Audit:
    """Return the leader's audit with the comparison added.

    A leader that is no faster still passes. One that gives a wrong result here fails, as it would anywhere.
    """
    if isinstance(baseline, str):
        return audit.model_copy(update={"nvcc": NvccComparison(status="unavailable", reason=baseline)})
    # As a submission, so that it is timed on values that the agent has never seen.
    job = Evaluate(dataclasses.replace(context, baseline=baseline), leader, "submit", None, math.inf)
    try:
        outcome = run_evaluation(devices, job)
    except MachineError as error:
        found = NvccComparison(status="failed", toolchain=baseline.toolchain, reason=str(error))
    else:
        if outcome.status not in ("ok", "unstable"):
            return audit.failed_beside("nvcc's build of the starting kernel")
        found = _comparison(outcome, baseline.toolchain)
    return audit.model_copy(update={"nvcc": found})


def _comparison(outcome: Outcome, toolchain: str) -> NvccComparison:
    if outcome.measurement:
        return NvccComparison(status="measured", toolchain=toolchain, measurement=outcome.measurement)
    if outcome.message == Unstable.MESSAGE:
        return NvccComparison(status="failed", toolchain=toolchain, reason=outcome.message)
    reason = f"As {toolchain} builds it, it gives a wrong result, faults or hangs."
    return NvccComparison(status="unavailable", toolchain=toolchain, reason=reason)
