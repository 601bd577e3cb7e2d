"""What replies and files say of host code, beside a score."""

import math
from statistics import fmean, geometric_mean
from typing import Any

from harness.model.device import GPU_MARGIN
from harness.model.outcome import CaseTime, Measurement
from kernel_mcp.text import duration

UNCONFINED = (
    "Host code ran with no jail (--unconfined), so it could have read the answers or changed this record."
)
UNVERIFIED = (
    "host_ms and library_share are the jail's own report, and are not scored. A kernel's name is no proof of "
    "whose it is."
)
UNVERIFIED_LIBRARY = "library is the jail's own report. A kernel's name is no proof of whose it is."


def host_fields(measurement: Measurement | None) -> dict[str, Any]:
    """Return host code's own time and the libraries' share over all scored cases, and any warnings."""
    return _own_fields(measurement) | _graph_warning(measurement)


def _graph_warning(measurement: Measurement | None) -> dict[str, str]:
    """Warn of a gain, in any language, that lies only in the pauses that a stream leaves between steps."""
    cases = measurement.cases if measurement and measurement.verdict == "faster" else ()
    gains = [c.baseline_active_ms / c.active_ms for c in cases if c.active_ms and c.baseline_active_ms]
    if not (measurement and gains) or (gain := geometric_mean(gains)) > GPU_MARGIN:
        return {}
    if measurement.speedup.value <= gain * GPU_MARGIN:  # It is a small gain either way.
        return {}
    warning = (
        f"It gains only by pausing less between launches: without the pauses it has {gain:.2f}× the baseline's speed. "
        "A CUDA graph removes those between kernels, so it may gain nothing there."
    )
    return {"graph_warning": warning}


def _own_fields(measurement: Measurement | None) -> dict[str, Any]:
    cases = [case for case in measurement.cases if case.host_ms is not None] if measurement else []
    if not (measurement and cases):
        return {}
    shares = [case.library_share for case in cases if case.library_share is not None]
    fields = {
        "host_ms": math.prod((case.host_ms or 0.0) ** (1 / len(cases)) for case in cases),
        "library_share": fmean(shares) if shares else None,
        "unverified": UNVERIFIED,
    }
    worst = max(cases, key=lambda case: (case.host_ms or 0.0) - case.latency_ms)
    # The simulator has no GPU's time to set the host's against.
    if worst.host_ms and worst.host_ms > worst.latency_ms and measurement.timer != "model":
        fields["host_warning"] = (
            f"On case {worst.case_index} a call takes the host {duration(worst.host_ms)}, and the GPU only "
            f"{duration(worst.latency_ms)}. An application gets this speed only from a CUDA graph, or with other "
            "work queued ahead."
        )
    return fields


def case_host_fields(case: CaseTime | None) -> dict[str, float | None]:
    """Return one case's `host_ms` and `library_share`, or nothing for device code."""
    if case is None or case.host_ms is None:
        return {}
    return {"host_ms": case.host_ms, "library_share": case.library_share}


def host_remarks(fields: dict[str, Any]) -> list[str]:
    """Return sentences for a person, from a document that may hold `host_fields` and `unconfined`."""
    remarks = []
    if "host_ms" in fields:
        share = fields["library_share"]
        libraries = "" if share is None else f", and {share:.0%} of the kernels' time is in a library's"
        remarks.append(
            f"A call takes the host {duration(fields['host_ms'])}, which is not scored{libraries}. That is the "
            "jail's own report, unverified: a kernel's name is no proof of whose it is."
        )
    remarks += [fields[name] for name in ("host_warning", "graph_warning") if name in fields]
    return remarks + [UNCONFINED] * bool(fields.get("unconfined"))
