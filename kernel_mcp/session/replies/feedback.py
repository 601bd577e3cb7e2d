"""The replies of `profile` and `tune`: the few figures that a model can act on."""

import re
from collections import defaultdict
from typing import Any

from harness.model.profile import LaunchProfile, Profile
from harness.model.sweep import Sweep, Tried, describe_values
from harness.task import Case, Task
from kernel_mcp.evidence.documents import Document
from kernel_mcp.evidence.host_code import UNVERIFIED_LIBRARY
from kernel_mcp.session.replies.fields import rounded

_SHOWN_LAUNCHES = 6
_SHOWN_STALLS = 3
_SHOWN_VARIANTS = 8
_SHOWN_CAUSES = 4


def profile_fields(profile: Profile, case: Case) -> Document:
    figures = profile.model_dump(exclude={"case_index", "launches", "findings"}, exclude_none=True)
    fields = {"case": case.index, "size": case.size_summary, **figures}
    fields["launches"] = [_launch(launch) for launch in profile.launches[:_SHOWN_LAUNCHES]]
    if len(profile.launches) > _SHOWN_LAUNCHES:
        fields["cut"] = f"Of {len(profile.launches)} launches the first are shown. The findings cover all."
    if profile.launches_left_out:
        fields["cut"] = "Only the longest launches are shown, and the findings are for those."
    if any(launch.library for launch in profile.launches):
        fields["unverified"] = UNVERIFIED_LIBRARY
    return {**rounded(fields), "findings": [advice.model_dump() for advice in profile.findings]}


def _launch(launch: LaunchProfile) -> Document:
    fields = launch.model_dump(exclude={"hardware"}, exclude_none=True)
    if hardware := launch.hardware:
        counters = hardware.model_dump(exclude={"culprits"}, exclude_none=True)
        counters["stalls"] = dict(list(hardware.stalls.items())[:_SHOWN_STALLS])
        fields["hardware"] = _to_hundredths(counters)
    return fields


def _to_hundredths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_hundredths(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_to_hundredths(item) for item in value]
    return round(value, 2) if isinstance(value, float) else value


def sweep_fields(sweep: Sweep) -> Document:
    """Describe how the variants fared. The winner's own measurement is left to `outcome_fields`."""
    timed = [tried for tried in sweep.tried if tried.latency_ms]
    causes: dict[tuple[str, str], list[Tried]] = defaultdict(list)
    for tried in sweep.tried:
        if not tried.latency_ms:
            # One cause has other sizes and counts in each variant's message.
            causes[tried.outcome.status, re.sub(r"\d+", "", tried.outcome.message)].append(tried)
    fields: Document = {"tried": len(sweep.tried), "passed": len(timed)}
    if timed:
        fields["values"] = timed[0].values
        fields["variants"] = [
            {"values": describe_values(tried.values), "latency_ms": rounded(tried.latency_ms)}
            for tried in timed[:_SHOWN_VARIANTS]
        ]
    if causes:
        commonest = sorted(causes.values(), key=len, reverse=True)[:_SHOWN_CAUSES]
        fields["failures"] = [
            {
                "status": alike[0].outcome.status,
                "count": len(alike),
                "first": describe_values(alike[0].values),
                "error": alike[0].outcome.message[:300],
            }
            for alike in commonest
        ]
    return fields


def scored_case(task: Task) -> Case:
    """Return the largest scored case, which is profiled unless another is asked for."""
    return max(task.performance_cases, key=lambda case: case.nbytes)
