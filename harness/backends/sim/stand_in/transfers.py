"""The runtime's allocations, memsets and copies."""

import ctypes
import itertools
from collections.abc import Iterator

from harness.backends.sim import chip
from harness.backends.sim.faults import Stop
from harness.backends.sim.memory import buffer_address, slot_of
from harness.backends.sim.stand_in.errors import (
    INVALID_DIRECTION,
    INVALID_PITCH,
    INVALID_VALUE,
    CallFailed,
)
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.streams import StreamCalls
from harness.backends.sim.steps import locate
from harness.model.recording import Content, Copy, Fill, Span, Upload

_COPY_DEFAULT = 4
"""`cudaMemcpyDefault`. In the kinds below it, bit 0 says that the target is the device, and bit 1 the source."""


class MemoryCalls:
    """Checks each call's pointers and sizes as CUDA would, and turns it into steps."""

    def __init__(self, device: LazyDevice, streams: StreamCalls) -> None:
        self._device, self._streams = device, streams
        self._pinned: dict[int, int] = {}
        """The size of each range of pinned host memory, by address."""

    def free_bytes(self) -> int:
        return chip.INFO.memory_bytes - sum(self._device.live.values())

    def allocate(self, size: int) -> int:
        address = self._device.allocate(size) if size else 0
        if size:
            self._streams.note("block", address=address, size=size)
        return address

    def free(self, address: int) -> None:
        if address in self._device.live:
            self._device.free(address)
        elif address:
            raise CallFailed(INVALID_VALUE, "cudaFree is given a pointer that is no live allocation")

    def pin(self, address: int, size: int) -> None:
        self._pinned[address] = size

    def unpin(self, address: int) -> None:
        if self._pinned.pop(address, None) is None:
            raise CallFailed(INVALID_VALUE, "the pointer is not that of pinned memory")

    def memory_type(self, address: int) -> int:
        """Return a pointer's `cudaMemoryType`."""
        return 2 if _is_on_device(address) else int(self.is_pinned(address))

    def fill(self, address: int, pitch: int, value: int, size: int, rows: int, stream: int) -> None:
        if size and rows:
            _check_pitch(rows, size, pitch)
            step = Fill(address, value & 0xFF, 1, size, rows, pitch if rows > 1 else 0)
            self._check_span("A memset", step.target)
            self._streams.submit(step, stream)

    def copy(
        self,
        to: int,
        pitch: int,
        source: int,
        source_pitch: int,
        size: int,
        rows: int,
        kind: int,
        stream: int,
        is_async: int,
    ) -> None:
        if not (size and rows):
            return
        _check_pitch(rows, size, min(pitch, source_pitch))
        if rows == 1 or pitch == source_pitch == size:
            size, rows, pitch, source_pitch = size * rows, 1, 0, 0
        whole = Copy(to, source, size, rows, pitch, source_pitch)
        writes, reads = _is_on_device(to), _is_on_device(source)
        if kind > _COPY_DEFAULT:
            raise CallFailed(INVALID_DIRECTION, "it is no cudaMemcpyKind")
        if kind != _COPY_DEFAULT and ((kind & 1 and not writes) or (kind & 2 and not reads)):
            raise CallFailed(
                INVALID_VALUE, "the direction of a copy names the GPU for a pointer that is the host's"
            )
        for span in itertools.compress((whole.target, whole.source), (writes, reads)):
            self._check_span("A copy", span)
        if writes and reads:
            self._streams.submit(whole, stream)
            return
        for row_to, row_source in _rows_of(whole):
            self._transfer(row_to, row_source, size, stream)
        if not is_async or (reads and not self.is_pinned(to)):  # CUDA waits for a copy to pageable memory.
            self._streams.sync_stream(stream)

    def _transfer(self, to: int, source: int, size: int, stream: int) -> None:
        if _is_on_device(to):
            self._streams.submit(Upload(Content(to, ctypes.string_at(source, size))), stream)
        elif _is_on_device(source):
            ctypes.memmove(to, self._streams.read(Span(source, size), stream), size)
        else:
            ctypes.memmove(to, source, size)

    def _check_span(self, what: str, span: Span) -> None:
        if self._device.is_freed(span.address):
            raise CallFailed(INVALID_VALUE, f"{what.lower()} uses memory that has been freed")
        try:
            locate(self._device.memory, what.lower(), span)
        except Stop as stop:
            raise CallFailed(INVALID_VALUE, str(stop).partition(". Check")[0]) from None

    def is_pinned(self, address: int) -> bool:
        return any(start <= address < start + size for start, size in self._pinned.items())


def _is_on_device(address: int) -> bool:
    """Return whether an address is the simulator's. Those lie above all of a process's own."""
    return slot_of(address) >= slot_of(buffer_address(0, 0))


def _check_pitch(rows: int, row_bytes: int, pitch: int) -> None:
    if rows > 1 and pitch < row_bytes:
        raise CallFailed(INVALID_PITCH, f"rows of {row_bytes} bytes have a pitch of {pitch}")


def _rows_of(copy: Copy) -> Iterator[tuple[int, int]]:
    return (
        (copy.address + n * copy.pitch, copy.source_address + n * copy.source_pitch) for n in range(copy.rows)
    )
