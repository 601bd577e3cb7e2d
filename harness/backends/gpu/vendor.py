"""Calls the operator's PyTorch or CuPy function directly on the guarded buffers."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Protocol

from harness.backends.gpu.driver import call, cu
from harness.backends.gpu.guarded_buffers import Slot
from harness.model.buffers import Buffer, Scalars
from harness.model.errors import TaskError
from harness.task.python_modules import PrivateModules, accepted_arguments, blaming
from harness.task.strides import as_seen
from harness.task.vendor import Vendor


class _Arrays(Protocol):
    def view(self, address: int, buffer: Buffer) -> Any:
        """Return an array over this memory, without copying or owning it."""

    def on_stream(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        """Make the library queue its work on the referee's stream."""

    def leftovers(self) -> list[tuple[int, int]]:
        """Return the address and size of each block that the library has freed, but keeps for later."""


class _Torch:
    def __init__(self, torch: Any, ordinal: int) -> None:
        self._torch, self._device = torch, f"cuda:{ordinal}"

    def view(self, address: int, buffer: Buffer) -> Any:
        dtype = getattr(self._torch, buffer.dtype)
        if not buffer.count:  # PyTorch asks the driver about the address, which may be unmapped.
            return self._torch.empty(buffer.as_seen.shape, dtype=dtype, device=self._device)
        # Bytes first, because the interface has no names for bfloat16 and float8.
        interface = {"shape": (buffer.span_bytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        raw = self._torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=self._device)
        return as_seen(buffer, raw.view(dtype).view(buffer.shape))

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        cuda = self._torch.cuda
        with cuda.device(self._device), cuda.stream(cuda.ExternalStream(stream)), self._torch.no_grad():
            yield

    def leftovers(self) -> list[tuple[int, int]]:
        found = []
        for segment in self._torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "inactive":
                    found.append((address, block["size"]))
                address += block["size"]
        return found


class _CuPy:
    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cupy, self._ordinal = cupy, ordinal

    def view(self, address: int, buffer: Buffer) -> Any:
        if not buffer.count:
            return self._cupy.empty(buffer.as_seen.shape, buffer.element.numpy)
        cuda = self._cupy.cuda
        memory = cuda.MemoryPointer(cuda.UnownedMemory(address, buffer.span_bytes, None, self._ordinal), 0)
        strides = [each * buffer.element.size for each in buffer.view.strides] if buffer.view else None
        return self._cupy.ndarray(buffer.as_seen.shape, buffer.element.numpy, memory, strides)

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        with self._cupy.cuda.Device(self._ordinal), self._cupy.cuda.ExternalStream(stream):
            yield

    def leftovers(self) -> list[tuple[int, int]]:
        # CuPy does not list its blocks, so they are given back to the driver instead.
        self._cupy.get_default_memory_pool().free_all_blocks()
        return []


@functools.cache
def _load(vendor: Vendor, ordinal: int) -> tuple[Any, _Arrays]:
    with blaming(vendor.file, "while loading"):
        function = PrivateModules(vendor.file.parent).load(vendor.file).vendor
        kind = _Torch if vendor.library == "torch" else _CuPy
        return function, kind(importlib.import_module(str(vendor.library)), ordinal)


class VendorRun:
    """One call, with its arguments made ready. Whatever goes wrong in it comes out as a TaskError."""

    def __init__(
        self, vendor: Vendor, scalars: Scalars, slots: Mapping[str, Slot], ordinal: int, stream: int
    ) -> None:
        self._file, self._stream = vendor.file, stream
        self._function, self._arrays = _load(vendor, ordinal)
        with self._calling():
            views = {name: self._arrays.view(slot.address, slot.buffer) for name, slot in slots.items()}
            self._arguments = accepted_arguments(self._function, {**views, **scalars})
        self._outputs = {name: views[name] for name, slot in slots.items() if slot.buffer.is_written}
        self._returned: object = None

    def queue(self) -> None:
        with self._calling():
            self._returned = self._function(**self._arguments)

    def deliver(self) -> None:
        """Copy any returned results into the outputs, and wipe the memory that the library freed.

        Many library calls cannot write in place. This is not timed.
        """
        with self._calling():
            for name, array in self._returned.items() if isinstance(self._returned, Mapping) else ():
                if name not in self._outputs:
                    raise TaskError(f"it returned {name!r}, but the outputs are {', '.join(self._outputs)}.")
                self._outputs[name][...] = array.reshape(self._outputs[name].shape)
        self._returned = array = None
        call(cu.cuCtxSynchronize())
        # What it freed still holds the answer, and a candidate may be the next to run on these values.
        with self._calling():
            leftovers = self._arrays.leftovers()
        for address, size in leftovers:
            call(cu.cuMemsetD8(address, 0xFF, size))
        call(cu.cuCtxSynchronize())

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        with blaming(self._file, "in vendor()"), self._arrays.on_stream(self._stream):
            yield
