"""Queues a recorded call's steps on streams, with the overlap that the host code gave them."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from harness.backends.gpu.driver import call, cu
from harness.backends.gpu.memory import round_up
from harness.backends.gpu.recorded_modules import RecordedModules
from harness.backends.gpu.stream import Stream
from harness.model.failure import Failure
from harness.model.recording import (
    DEPENDS_ON_VALUES,
    EARLY_START,
    Copy,
    Fill,
    HostRead,
    KernelLaunch,
    Step,
    Upload,
)

MOST_STREAMS = 8
"""A context has this many queues to the GPU by default."""
_VALUE_OFFSET = 8
"""Where a `CUlaunchAttribute`'s value starts."""
_MEMSETS = {1: "D8", 2: "D16", 4: "D32"}

Action = Callable[[], object]


def assign_streams(steps: Sequence[Step], most: int = MOST_STREAMS) -> list[int]:
    """Return each step's stream. It continues that of a step which it follows, if nothing else has."""
    last: list[int] = []
    assigned: list[int] = []
    for number, step in enumerate(steps):
        if continued := [assigned[earlier] for earlier in step.after if earlier in last]:
            stream = min(continued)
        elif len(last) < most:
            stream = len(last)
            last.append(number)
        else:
            stream = last.index(min(last))
        last[stream] = number
        assigned.append(stream)
    return assigned


class StepQueue:
    """Replays steps on the referee's stream, and on side streams that start after it and end before it."""

    def __init__(self, main: Stream, most_streams: int = MOST_STREAMS) -> None:
        self._main, self._most_streams = main, most_streams
        self._streams: list[Any] = [main.handle]
        self._events: list[Any] = []
        self._staging, self._staging_bytes, self._staged = 0, 0, 0
        self._reads: list[tuple[int, bytes]] = []

    def bind(self, steps: Sequence[Step], modules: RecordedModules) -> list[Action]:
        """Prepare a call, and return functions that only have to queue it. Run them before the next `bind`."""
        self._make_staging(steps)
        assigned = assign_streams(steps, self._most_streams)
        while len(self._streams) <= max(assigned, default=0):
            self._streams.append(call(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        last = {stream: number for number, stream in enumerate(assigned)}
        awaited = {
            e for step, own in zip(steps, assigned, strict=True) for e in step.after if assigned[e] != own
        }
        awaited |= {number for stream, number in last.items() if stream}
        while len(self._events) <= len(awaited):
            self._events.append(call(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        fork, events = self._events[0], dict(zip(awaited, self._events[1:], strict=False))

        def wait(stream: int, event: Any) -> Action:
            return _checked(cu.cuStreamWaitEvent, self._streams[stream], event, 0)

        actions = [_checked(cu.cuEventRecord, fork, self._main.handle)] if len(last) > 1 else []
        actions += [wait(stream, fork) for stream in last if stream]
        for number, (step, stream) in enumerate(zip(steps, assigned, strict=True)):
            actions += [
                wait(stream, events[earlier]) for earlier in step.after if assigned[earlier] != stream
            ]
            actions.append(self._bind_step(step, modules, self._streams[stream]))
            if number in events:
                actions.append(_checked(cu.cuEventRecord, events[number], self._streams[stream]))
        return actions + [wait(0, events[number]) for stream, number in last.items() if stream]

    def stale_read(self, *, is_finished: bool) -> Failure | None:
        """Return a failure if the host would have read other bytes than it did when it was recorded.

        After a fault, a read that may not have happened does not count.
        """
        reads, self._reads = self._reads, []
        for address, recorded in reads:
            found = ctypes.string_at(address, len(recorded))
            if found != recorded and (is_finished or found != _opposite(recorded)):
                return Failure(
                    status="runtime_error", message=DEPENDS_ON_VALUES.format(size=f"{len(recorded):,}")
                )
        return None

    def wipe(self) -> None:
        """Clear the host's memory that the steps used, which the next kernel could otherwise read."""
        if self._staged:
            ctypes.memset(self._staging, 0, self._staged)
        self._staged, self._reads = 0, []

    def _make_staging(self, steps: Sequence[Step]) -> None:
        self.wipe()
        needed = sum(round_up(len(s.content.data), 256) for s in steps if isinstance(s, Upload | HostRead))
        if needed > self._staging_bytes:
            if self._staging:
                call(cu.cuMemFreeHost(self._staging))
            self._staging, self._staging_bytes = int(call(cu.cuMemHostAlloc(needed, 0))), needed

    def _stage(self, data: bytes) -> int:
        address = self._staging + self._staged
        ctypes.memmove(address, data, len(data))
        self._staged += round_up(len(data), 256)
        return address

    def _bind_step(self, step: Step, modules: RecordedModules, stream: Any) -> Action:
        if isinstance(step, KernelLaunch):
            return self._bind_launch(step, modules, stream)
        if isinstance(step, Fill):
            return _bind_fill(step, modules.moved(step.address), stream)
        if isinstance(step, Copy):
            return _bind_copy(step, modules.moved(step.address), modules.moved(step.source_address), stream)
        address, data = modules.moved(step.content.address), modules.with_moved_addresses(step.content.data)
        if isinstance(step, Upload):
            return _checked(cu.cuMemcpyHtoDAsync, address, self._stage(data), len(data), stream)
        self._reads.append((self._stage(_opposite(data)), data))
        return _checked(cu.cuMemcpyDtoHAsync, self._reads[-1][0], address, len(data), stream)

    def _bind_launch(self, step: KernelLaunch, modules: RecordedModules, stream: Any) -> Action:
        function = modules.function(step.module, step.symbol, step.shared_bytes)
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = step.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = step.block
        config.sharedMemBytes, config.hStream = step.shared_bytes, stream
        # A first kernel must not start while the referee's own are still running.
        attributes = [_attribute(*each) for each in step.attributes if step.after or each[0] != EARLY_START]
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        parameters = ctypes.create_string_buffer(modules.with_moved_addresses(step.parameters))
        size = ctypes.c_size_t(len(step.parameters))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(parameters), 2, ctypes.addressof(size), 0)
        packed = ctypes.addressof(extra) if step.parameters else 0

        def launch(_keep_alive: object = (parameters, size, extra)) -> None:
            call(cu.cuLaunchKernelEx(config, function, 0, packed))
            self._main.launched += 1

        return launch


def _checked(function: Callable[..., Any], *arguments: object) -> Action:
    queue = functools.partial(function, *arguments)
    return lambda: call(queue())


def _opposite(data: bytes) -> bytes:
    return data.translate(bytes(range(255, -1, -1)))


def _attribute(number: int, value: bytes) -> Any:
    attribute = cu.CUlaunchAttribute()
    ctypes.c_uint32.from_address(attribute.getPtr()).value = number
    ctypes.memmove(attribute.getPtr() + _VALUE_OFFSET, value, len(value))
    return attribute


def _bind_fill(step: Fill, address: int, stream: Any) -> Action:
    kind, value = _MEMSETS[step.width], step.value % 256**step.width
    if step.rows == 1:
        return _checked(getattr(cu, f"cuMemset{kind}Async"), address, value, step.count, stream)
    return _checked(
        getattr(cu, f"cuMemsetD2{kind}Async"), address, step.pitch, value, step.count, step.rows, stream
    )


def _bind_copy(step: Copy, address: int, source: int, stream: Any) -> Action:
    if step.rows == 1:
        return _checked(cu.cuMemcpyDtoDAsync, address, source, step.size, stream)
    copy = cu.CUDA_MEMCPY2D()
    copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcDevice, copy.srcPitch, copy.dstDevice, copy.dstPitch = (
        source,
        step.source_pitch,
        address,
        step.pitch,
    )
    copy.WidthInBytes, copy.Height = step.size, step.rows
    return _checked(cu.cuMemcpy2DAsync, copy, stream)
