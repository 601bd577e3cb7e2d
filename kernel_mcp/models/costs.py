"""Gives each call its time and its roofline: measured on a GPU, or else estimated from bytes and operations."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.model.errors import MachineError, TaskError
from kernel_mcp.models.calls import PieceCall
from kernel_mcp.models.record import InputTime, layout_of
from kernel_mcp.models.sites import CallSite, intercepting
from kernel_mcp.models.user_model import Arguments, UserModel, run

_LABEL = "kernel-mcp call "
_PROFILES = 3
_FLOPS_PER_BYTE = {1: 400, 2: 200, 4: 15, 8: 10}
"""By an element's size: about what a data-centre GPU computes in the time that it takes to move a byte."""


@dataclass(frozen=True)
class _Roof:
    bytes_per_s: float
    flops_per_s: Mapping[Any, float]

    def seconds(self, nbytes: int, flops: Mapping[Any, int]) -> float:
        return max(
            nbytes / self.bytes_per_s, sum(n / self.flops_per_s[dtype] for dtype, n in flops.items() if n)
        )


def add_costs(user: UserModel, sites: Sequence[CallSite], calls: Sequence[PieceCall]) -> list[InputTime]:
    """Fill in each call's `seconds` and `floor`, and return the whole model's times. Call it in `user.alone()`."""
    dtypes = {dtype for call in calls for dtype in call.flops}
    if user.is_on_gpu:
        roof = _measure_roof(user, dtypes)
        walls = [_wall_seconds(user, arguments) for arguments in user.inputs]
        profiles = [profile_calls(user, sites, calls) for _ in range(_PROFILES)]
        for call, *seconds in zip(calls, *profiles, strict=True):
            call.seconds = statistics.median(seconds)
    else:
        roof, walls = _Roof(1, {dtype: _FLOPS_PER_BYTE[dtype.itemsize] for dtype in dtypes}), []
        for call in calls:
            call.seconds = sum(roof.seconds(step.nbytes, {step.dtype: step.flops}) for step in call.steps)
    for call in calls:
        call.floor = roof.seconds(call.least_bytes, call.flops)
    wholes = [call for call in calls if call.parent is None]
    if not any(call.seconds for call in wholes):
        if user.is_on_gpu and any(call.least_bytes for call in wholes):
            raise MachineError(
                "PyTorch's profiler saw no work on the GPU. Check it with `kernel-mcp doctor`."
            )
        raise TaskError("The model computes nothing on these inputs.")
    times = [InputTime(shapes=layout_of(arguments)) for arguments in user.inputs]
    for number, wall in enumerate(walls):
        busy = sum(call.seconds for call in wholes if call.input_set == number)
        times[number] = InputTime(shapes=times[number].shapes, wall_ms=1e3 * wall, busy_ms=1e3 * busy)
    return times


def _wall_seconds(user: UserModel, arguments: Arguments) -> float:
    """Return the best of several rounds, since other work on the host can only lengthen one."""
    with user.running():
        return min(user.seconds(lambda: run(user.model, arguments), 3) for _ in range(6))


def _measure_roof(user: UserModel, dtypes: set[Any]) -> _Roof:
    """Measure what PyTorch's own copy and matrix product reach, with this process's TF32 settings."""

    def best(function: Any) -> float:
        return min(user.seconds(function, 5) for _ in range(3))

    source, target = torch.empty(2, 256 << 20, dtype=torch.uint8, device=user.device)
    rates, side = {}, 4096
    for dtype in dtypes:
        kind = dtype if dtype.is_floating_point and dtype.itemsize > 1 else torch.float16
        matrix = torch.randn(side, side, device=user.device).to(kind)
        rates[dtype] = (
            2 * side**3 / best(lambda matrix=matrix: matrix @ matrix) * (2 if dtype.itemsize == 1 else 1)
        )
    return _Roof(2 * source.nbytes / best(lambda: target.copy_(source)), rates)


def profile_calls(user: UserModel, sites: Sequence[CallSite], calls: Sequence[PieceCall]) -> list[float]:
    """Return the seconds that the device spent on each call's work."""
    order: list[CallSite] = []

    def around(site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        order.append(site)
        with torch.profiler.record_function(f"{_LABEL}{len(order) - 1}"):
            return site.function(*args, **kwargs)

    kinds = torch.profiler.ProfilerActivity
    watched = [kinds.CPU, *[kinds.CUDA] * user.is_on_gpu]
    with torch.profiler.profile(activities=watched, acc_events=True) as profile:
        with intercepting(sites, around), user.running():
            for arguments in user.inputs:
                run(user.model, arguments)
        user.wait()
    if order != [call.site for call in calls]:
        raise TaskError(
            "The model calls other modules each time on the same inputs, so they cannot be ranked."
        )
    seconds = [0.0] * len(calls)
    for event in profile.events():
        # The GPU's timeline has each label too, but there it spans the pauses between kernels.
        if event.name.startswith(_LABEL) and event.device_type == torch.autograd.DeviceType.CPU:
            microseconds = _kernel_time(event) if user.is_on_gpu else event.cpu_time_total
            seconds[int(event.name.removeprefix(_LABEL))] = microseconds / 1e6
    return seconds


def _kernel_time(event: Any) -> float:
    own = sum(kernel.duration for kernel in event.kernels if not kernel.name.startswith(_LABEL))
    return float(own + sum(map(_kernel_time, event.cpu_children)))
