"""Sums a recorded call up as a plan, for the evidence and for profiles."""

import struct

from harness.common.symbols import kernel_name
from harness.model.plan import Dim3, Launch, Plan
from harness.model.recording import CLUSTER, COOPERATIVE, Call, KernelLaunch


def plan_of(call: Call) -> Plan:
    """Return the call's launches, without their arguments."""
    return Plan(steps=tuple(map(_launch, call.launches)))


def _launch(step: KernelLaunch) -> Launch:
    attributes = dict(step.attributes)
    cluster: Dim3 = struct.unpack_from("<3I", attributes.get(CLUSTER, bytes(12)))
    return Launch(
        kernel=kernel_name(step.symbol),
        grid=step.grid,
        block=step.block,
        shared_bytes=step.shared_bytes,
        cooperative=any(attributes.get(COOPERATIVE, b"")[:4]),
        cluster=cluster if all(cluster) else None,
    )
