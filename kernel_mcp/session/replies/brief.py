"""What an agent is told of its task. Nothing here reads a holdout case."""

import math
from collections.abc import Mapping, Sequence

from harness.model.artifact import Language
from harness.model.buffers import Buffer
from harness.model.device import DeviceInfo
from harness.model.locked_task import LockedTask
from harness.task import Task
from kernel_mcp.evidence.documents import Document, vendor_fields
from kernel_mcp.session.replies.fields import rounded, vendor_time
from kernel_mcp.session.replies.languages import language_fields
from kernel_mcp.session.replies.starting_code import KernelDefinition, launch_lines

_RULES = (
    "The score is the geometric-mean speed-up over {} on the performance cases. Every launch gets new values, "
    "poisoned outputs and read-only inputs, and is checked. The leader is finally audited on hidden shapes and "
    "values, so a kernel and its {} must be right for {}."
)
_WITHOUT_DOMAIN = "any shape that `assume` allows"
_WITH_DOMAIN = (
    "all that `domain` and `assume` allow. A pair there is a range, ends included, and one number is fixed, so "
    "you may build it in. Hidden cases reach those ends, and draw other values wherever the baseline copes: "
    "either sign, large, tiny, tied or far from 0, and integers over their whole type"
)
_KEEP = (
    "c0 is cut from the user's file. For a winner that can be put back, keep c0's language and its names{}."
)
_CALLER = ", and leave its last function as it is"
_EXCUSES = ("max_mismatches", "max_error")
_BIAS = " `max_bias` is how far an output's errors may lean one way on average, as a share of its tolerance."


def brief(
    task: Task,
    lock: LockedTask,
    starting_source: str | None,
    languages: Sequence[Language],
    kernels: Sequence[KernelDefinition] = (),
) -> Document:
    """Return the task as `start_session` describes it: buffers, visible cases, device, rules and source."""
    first, device = task.visible_cases[0], lock.device
    cases = []
    for case in task.visible_cases:
        differing = {
            name: str(values) for name, values in case.values.items() if values != first.values[name]
        }
        tolerances = {
            own.name: {"atol": own.atol, "rtol": own.rtol}
            | {key: getattr(own, key) for key in _EXCUSES if getattr(own, key) != getattr(usual, key)}
            for own, usual in zip(case.buffers, first.buffers, strict=True)
            if any(getattr(own, key) != getattr(usual, key) for key in ("atol", "rtol", *_EXCUSES))
        }
        baseline_ms = lock.calibration.baseline_ms.get(case.index)
        cases.append(
            {"case": case.index, "purpose": case.purpose, "scalars": _for_json(case.scalars)}
            | ({"values": differing} if differing else {})
            | ({"tolerances": tolerances} if tolerances else {})
            | ({"baseline_ms": rounded(baseline_ms)} if baseline_ms else {})
            | vendor_time(lock, case.index)
        )
    return {
        "task": task.name,
        "description": task.description,
        **({"launch": launch} if (launch := launch_lines(starting_source or "")) else {}),
        **({"kernels": [each.place for each in kernels]} if kernels else {}),
        "signature": task.signature,
        "buffers": {
            buffer.name: _shape_fields(task, buffer)
            | ({"values": str(first.values[buffer.name])} if buffer.is_read else {})
            | _terms(buffer)
            for buffer in first.buffers
        },
        "cases": cases,
        **({"repairs": list(task.repairs.notes)} if task.repairs else {}),
        **({"vendor": vendor_fields(lock.vendor)} if lock.vendor else {}),
        **({} if task.domain is None else {"domain": _for_json(task.domain_fields)}),
        "assume": list(task.assume),
        "cache": task.cache,
        "allow_fast_math": task.allow_fast_math,
        "device": {
            "name": device.name,
            "arch": device.arch,
            "sm_count": device.sm_count,
            "max_shared_bytes_per_block": device.max_shared_bytes_per_block,
            "peak_bandwidth_gb_s": device.peak_bandwidth_gb_s,
        },
        "rules": _RULES.format(
            "c0" if starting_source else "the vendor call (there is no c0)",
            "@launch rule" if list(languages) == ["device"] else "launches",
            _WITHOUT_DOMAIN if task.domain is None else _WITH_DOMAIN,
        )
        + (_BIAS if any(buffer.max_bias < 1 for buffer in first.buffers) else ""),
        **({"keep": _KEEP.format(_CALLER * ("entry" in task.origin))} if task.origin else {}),
        **language_fields(task, languages),
        "guides": _guides(device, languages),
        **({"candidate": "c0", "source": starting_source} if starting_source else {}),
    }


def _shape_fields(task: Task, buffer: Buffer) -> Document:
    shape, strides = task.views.get(buffer.name, (task.shapes[buffer.name], ()))
    return {"shape": list(shape)} | ({"strides": list(strides)} if strides else {})


def _for_json(scalars: Mapping[str, int | float | list[int | float]]) -> Document:
    """Return the values or ranges with infinity and NaN as text, since JSON has no number for them."""

    def spelt(number: int | float) -> int | float | str:
        return number if math.isfinite(number) else str(number)

    return {
        name: list(map(spelt, value)) if isinstance(value, list) else spelt(value)
        for name, value in scalars.items()
    }


def _guides(device: DeviceInfo, languages: Sequence[Language]) -> dict[str, str]:
    """Return the guides that are of use on this device, by URI."""
    guides = {"kernel://guide": "Making a kernel faster."}
    if "python" in languages:
        guides["kernel://guide/triton"] = "Triton and PyTorch extensions."
    if device.traits.is_hardware and "device" in languages:
        guides["kernel://guide/tile"] = "CUDA Tile C++ kernels, launched as <<<grid, 1>>>."
        if device.arch == "sm_90a":
            guides["kernel://guide/hopper"] = "@tensor_map, TMA, wgmma and @launch cluster(2)."
    return guides


def _terms(buffer: Buffer) -> Document:
    terms = {"direction", "alignment"} | {
        name for name in ("padding", "max_mismatches", "static") if getattr(buffer, name)
    }
    if buffer.is_written and buffer.element.is_float:
        terms |= {"atol", "rtol"} | ({"max_bias"} if buffer.max_bias < 1 else set())
        terms |= set() if buffer.max_error is None else {"max_error"}
    return buffer.model_dump(include=terms)
