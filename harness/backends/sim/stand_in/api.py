"""The CUDA runtime's functions, as `cuda_runtime.cpp` forwards them: each takes integers and may return one."""

import ctypes
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from harness.backends.sim import chip
from harness.backends.sim.faults import Stop
from harness.backends.sim.memory import buffer_address, slot_of
from harness.backends.sim.ptx import Function
from harness.backends.sim.stand_in.fatbin import embedded_ptx
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.log import LogWriter
from harness.backends.sim.steps import locate, parameter_spans, shape_of, unknown_kernel
from harness.launch.ptx_entries import read_entries
from harness.model.artifact import Kernel
from harness.model.plan import Launch
from harness.model.recording import Content, Copy, Fill, HostRead, KernelLaunch, Span, Step, Upload

INVALID_VALUE, INVALID_CONFIGURATION, INVALID_PITCH, INVALID_SYMBOL, INVALID_DIRECTION = 1, 9, 12, 13, 21
INVALID_FUNCTION, INVALID_HANDLE, OUT_OF_RESOURCES, COOPERATIVE_TOO_LARGE = 98, 400, 701, 720

_DEFAULT_SHARED_BYTES = 48 << 10
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_COPY_DEFAULT = 4
"""`cudaMemcpyDefault`. In the kinds below it, bit 0 says that the target is the device, and bit 1 the source."""
_ATTRIBUTE_BYTES = 16
_HOST_MAPPED = "host memory that is mapped into the GPU"


class CudaError(Exception):
    """A call fails with one of the runtime's error codes. The text says more than CUDA's own would."""

    def __init__(self, code: int, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Unreplayable(Exception):
    """The host code uses something that no recording can hold. The text names it."""


class _Registered(NamedTuple):
    module: int
    symbol: str


class RuntimeApi:
    """The runtime's state. While `is_logging`, it logs each allocation, step and synchronization."""

    def __init__(self, device: LazyDevice, log: LogWriter) -> None:
        self._device, self._log = device, log
        self.is_logging = False
        self._registered: dict[int, _Registered] = {}
        """Kernels and variables, by the address of what stands for each on the host."""
        self._most_threads: dict[_Registered, int] = {}
        self._dynamic_shared: dict[int, int] = {}
        self._streams = {0: True, _PER_THREAD_STREAM: True}
        """Whether each stream is a blocking one."""
        self._events: set[int] = set()
        self._handles = itertools.count(0x1000)
        self._pinned: dict[int, int] = {}

    def log_variables(self, module: int) -> None:
        """Log a module's variables, with the contents of those that have been used."""
        for variable, address in self._device.variables(module):
            region = self._device.memory.variables.get(slot_of(address))
            data = region and self._log.store(region.data[: region.size].tobytes())
            self._log.write(
                "variable", module=module, name=variable.name, address=address, size=variable.size, data=data
            )

    # Modules, kernels and variables

    def load_module(self, fatbin: int) -> int:
        ptx = embedded_ptx(fatbin)
        number = self._device.load(ptx)
        for symbol, entry in read_entries(ptx.decode(errors="replace")).items():
            self._most_threads[_Registered(number, symbol)] = (
                entry.max_threads or chip.INFO.max_threads_per_block
            )
        self._log.write("module", id=number, image=self._log.store(ptx))
        if self.is_logging:
            self.log_variables(number)
        return number

    def register(self, module: int, host: int, name: int) -> None:
        self._registered[host] = _Registered(module, ctypes.string_at(name).decode())

    def symbol_address(self, host: int) -> int:
        return self._variable(host).address

    def symbol_size(self, host: int) -> int:
        return self._variable(host).size

    def kernel_figure(self, host: int, name: int) -> int:
        """Return a field of `Kernel` by its name, or `most_threads` or `dynamic_shared_bytes`."""
        kernel = self._kernel(host)
        figures = {"most_threads": self._thread_limit(host), "dynamic_shared_bytes": self._shared_limit(host)}
        return int((kernel.model_dump() | figures)[ctypes.string_at(name).decode()])

    def allow_shared(self, host: int, size: int) -> None:
        most = chip.INFO.max_shared_bytes_per_block - self._kernel(host).static_shared_bytes
        if size > most:
            raise CudaError(
                INVALID_VALUE, f"this kernel can have at most {most} bytes of dynamic shared memory"
            )
        self._dynamic_shared[host] = size

    def occupancy(self, host: int, threads: int, shared_bytes: int) -> int:
        kernel = self._kernel(host)
        if not 0 < threads < 1 << 31:
            raise CudaError(INVALID_VALUE, "a block needs at least one thread")
        if threads > self._thread_limit(host) or shared_bytes > self._shared_limit(host):
            return 0
        launch = Launch(kernel="", grid=(1, 1, 1), block=(threads, 1, 1), shared_bytes=shared_bytes)
        return chip.blocks_per_sm(kernel, launch)

    def launch(
        self, host: int, extents: int, shared_bytes: int, stream: int, args: int, attributes: int, count: int
    ) -> None:
        """Launch a kernel. `extents` points at the grid and the block, and `attributes` at ids with values."""
        function, (module, symbol) = self._function(host), self._registered[host]
        sizes = (ctypes.c_uint32 * 6).from_address(extents)
        raw = ctypes.string_at(attributes, count * (4 + _ATTRIBUTE_BYTES))
        pairs = (raw[at : at + 4 + _ATTRIBUTE_BYTES] for at in range(0, len(raw), 4 + _ATTRIBUTE_BYTES))
        step = KernelLaunch(
            module,
            symbol,
            (sizes[0], sizes[1], sizes[2]),
            (sizes[3], sizes[4], sizes[5]),
            shared_bytes,
            self._parameters(function, args),
            tuple((int.from_bytes(pair[:4], "little"), pair[4:]) for pair in pairs),
        )
        self._check_launch(host, shape_of(step))
        self._submit(step, stream)

    def _parameters(self, function: Function, args: int) -> bytes:
        packed = b""
        for number, span in enumerate(parameter_spans(function)):
            value = ctypes.string_at(ctypes.c_uint64.from_address(args + 8 * number).value, span.size)
            if span.size == 8 and self._is_pinned(int.from_bytes(value, "little")):
                raise Unreplayable(_HOST_MAPPED)
            packed = packed.ljust(span.address, b"\0") + value
        return packed

    def _check_launch(self, host: int, launch: Launch) -> None:
        name, threads = launch.kernel, math.prod(launch.block)
        if not chip.has_legal_shape(launch):
            detail = f"{name} is launched with the grid {launch.grid} and the block {launch.block}"
            raise CudaError(INVALID_CONFIGURATION, detail)
        if threads > (most := self._most_threads[self._registered[host]]):
            raise CudaError(INVALID_VALUE, f"{name} has {threads} threads, but its launch bounds say {most}")
        if launch.shared_bytes > (most := self._shared_limit(host)):
            detail = f"{name} may have {most} bytes of dynamic shared memory, until cudaFuncSetAttribute allows more"
            raise CudaError(INVALID_VALUE, detail)
        if not (per_sm := chip.blocks_per_sm(self._kernel(host), launch)):
            raise CudaError(OUT_OF_RESOURCES, f"{threads} threads of {name} need too many registers")
        if launch.cooperative and math.prod(launch.grid) > (room := per_sm * chip.INFO.sm_count):
            raise CudaError(COOPERATIVE_TOO_LARGE, f"the device holds {room} blocks of {name}")

    def _function(self, host: int) -> Function:
        found = self._registered.get(host)
        if not found or found not in self._most_threads:
            raise CudaError(INVALID_FUNCTION, "the pointer is not a kernel's")
        return self._device.modules[found.module].module.functions[found.symbol]

    def _kernel(self, host: int) -> Kernel:
        symbol = self._function(host).name
        return self._device.kernels.get(symbol) or unknown_kernel(symbol)

    def _thread_limit(self, host: int) -> int:
        kernel, most = self._kernel(host), self._most_threads[self._registered[host]]
        sizes = (most, *range(most // 32 * 32, 0, -32))
        shapes = (Launch(kernel="", grid=(1, 1, 1), block=(threads, 1, 1)) for threads in sizes)
        return next((shape.block[0] for shape in shapes if chip.blocks_per_sm(kernel, shape)), 0)

    def _shared_limit(self, host: int) -> int:
        return self._dynamic_shared.get(host, _DEFAULT_SHARED_BYTES - self._kernel(host).static_shared_bytes)

    def _variable(self, host: int) -> Span:
        if found := self._registered.get(host):
            for variable, address in self._device.variables(found.module):
                if variable.name == found.symbol:
                    self._device.memory.find(slot_of(address))  # From now on its contents are saved.
                    return Span(address, variable.size)
        raise CudaError(INVALID_SYMBOL, "pass the __device__ or __constant__ variable itself, without `&`")

    # The chip

    def chip_figure(self, name: int) -> int:
        """Return a number of `DeviceInfo` by its name."""
        return int(getattr(chip.INFO, ctypes.string_at(name).decode()))

    def free_bytes(self) -> int:
        return chip.INFO.memory_bytes - sum(self._device.live.values())

    def refuse(self, what: int) -> None:
        raise Unreplayable(ctypes.string_at(what).decode())

    # Memory

    def allocate(self, size: int) -> int:
        address = self._device.allocate(size) if size else 0
        if size and self.is_logging:
            self._log.write("block", address=address, size=size)
        return address

    def free(self, address: int) -> None:
        if address in self._device.live:
            self._device.free(address)
        elif address:
            raise CudaError(INVALID_VALUE, "cudaFree is given a pointer that is no live allocation")

    def pin(self, address: int, size: int) -> None:
        self._pinned[address] = size

    def unpin(self, address: int) -> None:
        if self._pinned.pop(address, None) is None:
            raise CudaError(INVALID_VALUE, "the pointer is not that of pinned memory")

    def memory_type(self, address: int) -> int:
        """Return a pointer's `cudaMemoryType`."""
        return 2 if _is_on_device(address) else int(self._is_pinned(address))

    def fill(self, address: int, pitch: int, value: int, size: int, rows: int, stream: int) -> None:
        if size and rows:
            _check_pitch(rows, size, pitch)
            step = Fill(address, value & 0xFF, 1, size, rows, pitch if rows > 1 else 0)
            self._check_span("A memset", step.target)
            self._submit(step, stream)

    def copy(
        self, to: int, pitch: int, source: int, source_pitch: int, size: int, rows: int, kind: int, stream: int,
        is_async: int,
    ) -> None:  # fmt: skip
        if not (size and rows):
            return
        _check_pitch(rows, size, min(pitch, source_pitch))
        if rows == 1 or pitch == source_pitch == size:
            size, rows, pitch, source_pitch = size * rows, 1, 0, 0
        whole = Copy(to, source, size, rows, pitch, source_pitch)
        writes, reads = _is_on_device(to), _is_on_device(source)
        if kind > _COPY_DEFAULT:
            raise CudaError(INVALID_DIRECTION, "it is no cudaMemcpyKind")
        if kind != _COPY_DEFAULT and ((kind & 1 and not writes) or (kind & 2 and not reads)):
            raise CudaError(
                INVALID_VALUE, "the direction of a copy names the GPU for a pointer that is the host's"
            )
        for span in itertools.compress((whole.target, whole.source), (writes, reads)):
            self._check_span("A copy", span)
        if writes and reads:
            self._submit(whole, stream)
            return
        for row_to, row_source in _rows_of(whole):
            self._transfer(row_to, row_source, size, stream)
        if not is_async or (reads and not self._is_pinned(to)):  # CUDA waits for a copy to pageable memory.
            self.sync_stream(stream)

    def _transfer(self, to: int, source: int, size: int, stream: int) -> None:
        if _is_on_device(to):
            self._submit(Upload(Content(to, ctypes.string_at(source, size))), stream)
        elif _is_on_device(source):
            fields, data = self._stream(stream), self._device.read(Span(source, size))
            ctypes.memmove(to, data, size)
            if self.is_logging:
                self._log.write_step(HostRead(Content(source, data)), fields)
        else:
            ctypes.memmove(to, source, size)

    def _check_span(self, what: str, span: Span) -> None:
        if self._device.is_freed(span.address):
            raise CudaError(INVALID_VALUE, f"{what.lower()} uses memory that has been freed")
        try:
            locate(self._device.memory, what.lower(), span)
        except Stop as stop:
            raise CudaError(INVALID_VALUE, str(stop).partition(". Check")[0]) from None

    def _is_pinned(self, address: int) -> bool:
        return any(start <= address < start + size for start, size in self._pinned.items())

    # Streams and events

    def create_stream(self, is_blocking: int) -> int:
        self._streams[handle := next(self._handles)] = bool(is_blocking)
        return handle

    def is_blocking(self, stream: int) -> int:
        return int(self._stream(stream)["blocking"])

    def destroy_stream(self, stream: int) -> None:
        if stream <= _PER_THREAD_STREAM or self._streams.pop(stream, None) is None:
            raise CudaError(INVALID_HANDLE, "the stream does not exist")

    def create_event(self) -> int:
        self._events.add(handle := next(self._handles))
        return handle

    def destroy_event(self, event: int) -> None:
        self._events.remove(self._event(event))

    def mark(self, event: int, stream: int) -> None:
        self._note("mark", event=self._event(event), **self._stream(stream))

    def wait(self, event: int, stream: int) -> None:
        self._note("wait", event=self._event(event), **self._stream(stream))

    def sync_stream(self, stream: int) -> None:
        self._note("sync_stream", **self._stream(stream))

    def sync_event(self, event: int) -> None:
        self._note("sync", event=self._event(event))

    def sync_device(self) -> None:
        self._note("sync")

    def _stream(self, handle: int) -> dict[str, int]:
        """Return the fields that name a stream in the log."""
        stream = 0 if handle == _LEGACY_STREAM else handle
        if stream not in self._streams:
            raise CudaError(INVALID_HANDLE, "the stream does not exist")
        return {"stream": stream, "blocking": self._streams[stream]}

    def _event(self, handle: int) -> int:
        if handle not in self._events:
            raise CudaError(INVALID_HANDLE, "the event does not exist")
        return handle

    def _submit(self, step: Step, stream: int) -> None:
        fields = self._stream(stream)
        self._device.queue(step)
        if self.is_logging:
            self._log.write_step(step, fields)

    def _note(self, op: str, **fields: object) -> None:
        if self.is_logging:
            self._log.write(op, **fields)


def _is_on_device(address: int) -> bool:
    """Return whether an address is the simulator's. Those lie above all of a process's own."""
    return slot_of(address) >= slot_of(buffer_address(0, 0))


def _check_pitch(rows: int, row_bytes: int, pitch: int) -> None:
    if rows > 1 and pitch < row_bytes:
        raise CudaError(INVALID_PITCH, f"rows of {row_bytes} bytes have a pitch of {pitch}")


def _rows_of(copy: Copy) -> Iterator[tuple[int, int]]:
    return (
        (copy.address + n * copy.pitch, copy.source_address + n * copy.source_pitch) for n in range(copy.rows)
    )
