"""Sets a recording up for a trial: its memory and modules from a clean slate, and its steps ready to queue."""

import secrets
from collections.abc import Mapping

import numpy as np

from harness.backends.gpu.driver import call, cu
from harness.backends.gpu.guarded_buffers import Slot
from harness.backends.gpu.helper_kernels import HelperKernels, MemoryOp, Operation
from harness.backends.gpu.memory import MappedRegion, download
from harness.backends.gpu.recorded_memory import AddressWindow, free_all, prepared_values
from harness.backends.gpu.recorded_modules import ModuleShelf, RecordedModules
from harness.backends.gpu.recorded_steps import Action, StepQueue
from harness.backends.gpu.stream import Stream
from harness.backends.gpu.value_cache import ValueCache
from harness.model.recording import Call, Recording, Span

_POISON_BITS = 0x7FC0_7E00_7E00_7E00
"""Scratch memory has no type, so this is huge or NaN as a float of any width."""


class Replayer:
    """Holds at most one recording at a time, so that no other program can reach what it computed."""

    def __init__(
        self, window: AddressWindow, stream: Stream, helpers: HelperKernels, value_cache: ValueCache
    ) -> None:
        window.require()
        self._window, self.steps = window, StepQueue(stream)
        self._helpers, self._value_cache, self._shelf = helpers, value_cache, ModuleShelf()
        self._recording: Recording | None = None
        self._regions: list[MappedRegion] = []
        self._modules: RecordedModules | None = None
        self._call = Call((), {})

    @property
    def memory(self) -> list[Span]:
        """All of the host code's own memory."""
        return [Span(region.address, region.size) for region in self._regions]

    @property
    def prepared(self) -> list[Span]:
        return [each.span for each in self._recording.prepared] if self._recording else []

    def bind(
        self, owner: str, recording: Recording, slots: Mapping[str, Slot], is_second: bool
    ) -> list[Action]:
        """Prepare the first call, or the second on what the first left. The buffers must be laid out."""
        if not (is_second and recording is self._recording):
            self.release()
            self._restore(owner, recording)
            is_second = False
        assert self._modules
        self._call = recording.calls[is_second]
        for name, address in self._call.returned.items():
            if not slots[name].buffer.is_read:  # The same poison, so that an unwritten element can be named.
                call(cu.cuMemcpyDtoD(address, slots[name].address, slots[name].buffer.nbytes))
        return self.steps.bind(self._call.steps, self._modules)

    def deliver(self, slots: Mapping[str, Slot]) -> None:
        """Copy the outputs that the call returned to the task's buffers, to be checked. This is not timed."""
        for name, address in self._call.returned.items():
            call(cu.cuMemcpyDtoD(slots[name].address, address, slots[name].buffer.nbytes))
        self._helpers.do(
            [MemoryOp(each.address, end=each.size, operation=Operation.DEMOTE) for each in self.memory]
        )
        self.steps.wipe()

    def state(self) -> tuple[bytes, ...]:
        """Return what each part of the recording's `state` holds now."""
        assert self._recording
        assert self._modules
        moved, byte = self._modules.moved, np.dtype(np.uint8)
        return tuple(download(moved(at), (len(data),), byte).tobytes() for at, data in self._recording.state)

    def load(self, owner: str, recording: Recording) -> RecordedModules:
        """Load a recording's modules alone. The caller releases them."""
        return RecordedModules(self._shelf, owner, recording)

    def release(self) -> None:
        if self._modules:
            self._modules.release()
        free_all(self._regions)
        self._recording, self._regions, self._modules = None, [], None

    def _restore(self, owner: str, recording: Recording) -> None:
        self._regions = self._window.map_own(recording)
        seed = secrets.randbits(64)
        self._helpers.do(
            [MemoryOp(at, end=size, seed=seed, poison_bits=_POISON_BITS) for at, size in self.memory]
        )
        if recording.prepared:
            sources = self._value_cache.open(prepared_values(recording)).inputs
            self._helpers.do(
                [
                    MemoryOp(address, sources[str(id(data))], end=len(data), operation=Operation.COPY)
                    for address, data in recording.prepared
                ]
            )
            self._value_cache.close()
        self._modules = self.load(owner, recording)
        self._recording = recording
