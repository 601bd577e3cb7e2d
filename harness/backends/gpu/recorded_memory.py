"""Gives a recording its memory, at the addresses that it was made with."""

from collections.abc import Iterable, Sequence

import numpy as np

from harness.backends.gpu.driver import Gpu, call, cu
from harness.backends.gpu.memory import MappedRegion, round_up
from harness.backends.gpu.recorder import window
from harness.backends.interface import Unloadable
from harness.model.buffers import ValueSet
from harness.model.errors import MachineError
from harness.model.failure import Failure
from harness.model.recording import Recording, Span

PAGE_BYTES = 2 << 20
_RESERVATION_BYTES = 32 << 20
"""The driver grants an address that is asked for only in whole units of this size."""
_WINDOW = Span(window.START, window.END - window.START)


class AddressWindow:
    """The addresses that this process keeps for recordings. None of the referee's own memory can lie in them."""

    def __init__(self, gpu: Gpu) -> None:
        """Reserve them. Do this before any other reservation."""
        self._gpu = gpu
        self._reserved = [_WINDOW] if _reserve(_WINDOW) else []

    def require(self) -> None:
        if _WINDOW not in self._reserved:
            raise MachineError(
                "The driver does not give a worker the addresses that host code is replayed at."
            )

    def map(self, spans: Iterable[Span]) -> list[MappedRegion]:
        """Back these ranges with new pages, and nothing around them."""
        pages = _rounded(spans, PAGE_BYTES)
        for unit in _rounded(pages, _RESERVATION_BYTES):
            self._claim(unit)
        regions: list[MappedRegion] = []
        try:
            for span in pages:
                for own in self._reserved:
                    start, end = max(span.address, own.address), min(span.end, own.end)
                    regions += [MappedRegion(self._gpu, end - start, start)] if start < end else []
        except BaseException:
            free_all(regions)
            raise
        return regions

    def map_own(self, recording: Recording) -> list[MappedRegion]:
        """Back the host code's own allocations."""
        if any(block.end > window.MIDDLE and block.address < window.END for block in recording.blocks):
            message = "The recording is damaged: it has an allocation among the task's buffers."
            raise Unloadable(Failure(status="runtime_error", message=message))
        return self.map(recording.blocks)

    def _claim(self, span: Span) -> None:
        """Reserve for good whatever part of a range is not yet ours."""
        start = span.address
        for own in [*sorted(self._reserved), Span(span.end, 0)]:
            if (gap := Span(start, min(own.address, span.end) - start)).size > 0:
                if not _reserve(gap):
                    message = (
                        f"The host code has memory at {gap.address:#x}, an address that cannot be had for its replay. "
                        "Allocate with cudaMalloc, or with PyTorch's default allocator."
                    )
                    raise Unloadable(Failure(status="unsupported", message=message))
                self._reserved.append(gap)
            start = max(start, own.end)


def prepared_values(recording: Recording) -> ValueSet:
    """Return a recording's prepared memory in the form that the value cache keeps. Equal pieces are kept once."""
    pieces = {str(id(each.data)): np.frombuffer(each.data, np.uint8) for each in recording.prepared}
    return ValueSet(recording.key, pieces, {})


def free_all(regions: Sequence[MappedRegion]) -> None:
    for region in regions:
        region.free()


def _reserve(span: Span) -> bool:
    status, address = cu.cuMemAddressReserve(span.size, 0, span.address, 0)
    if not status and int(address) != span.address:
        call(cu.cuMemAddressFree(address, span.size))
    return not status and int(address) == span.address


def _rounded(spans: Iterable[Span], unit: int) -> list[Span]:
    """Return the whole units that hold these spans, joined where they meet."""
    joined: list[Span] = []
    for span in sorted(spans):
        start, end = span.address // unit * unit, round_up(span.end, unit)
        if joined and start <= joined[-1].end:
            start, end = joined[-1].address, max(end, joined.pop().end)
        if end > start:
            joined.append(Span(start, end - start))
    return joined
