"""The runtime's modules: their variables, their kernels' attributes, and launches."""

import ctypes
import math
from typing import NamedTuple

from harness.backends.sim import chip
from harness.backends.sim.memory import slot_of
from harness.backends.sim.ptx import Function
from harness.backends.sim.stand_in.errors import (
    COOPERATIVE_TOO_LARGE,
    INVALID_CONFIGURATION,
    INVALID_FUNCTION,
    INVALID_SYMBOL,
    INVALID_VALUE,
    OUT_OF_RESOURCES,
    CallFailed,
    Unreplayable,
)
from harness.backends.sim.stand_in.fatbin import embedded_ptx
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.log import LogWriter
from harness.backends.sim.stand_in.streams import StreamCalls
from harness.backends.sim.stand_in.transfers import MemoryCalls
from harness.backends.sim.steps import parameter_spans, shape_of, unknown_kernel
from harness.launch.ptx_entries import read_entries
from harness.model.artifact import Kernel
from harness.model.plan import Launch
from harness.model.recording import KernelLaunch, Span

_DEFAULT_SHARED_BYTES = 48 << 10
_ATTRIBUTE_BYTES = 16


class _Registered(NamedTuple):
    module: int
    symbol: str


class KernelCalls:
    """Knows each kernel and variable by `host`, the address of what stands for it in the host's code."""

    def __init__(self, device: LazyDevice, log: LogWriter, streams: StreamCalls, memory: MemoryCalls) -> None:
        self._device, self._log, self._streams, self._memory = device, log, streams, memory
        self._registered: dict[int, _Registered] = {}
        self._most_threads: dict[_Registered, int] = {}
        """Each kernel's launch bounds."""
        self._dynamic_shared: dict[int, int] = {}
        """What `cudaFuncSetAttribute` has allowed each kernel."""

    def log_variables(self, module: int) -> None:
        """Log a module's variables, with the contents of those that have been used."""
        for variable, address in self._device.variables(module):
            region = self._device.memory.variables.get(slot_of(address))
            data = region and self._log.store(region.data[: region.size].tobytes())
            self._log.write(
                "variable", module=module, name=variable.name, address=address, size=variable.size, data=data
            )

    def load_module(self, fatbin: int) -> int:
        ptx = embedded_ptx(fatbin)
        number = self._device.load(ptx)
        for symbol, entry in read_entries(ptx.decode(errors="replace")).items():
            self._most_threads[_Registered(number, symbol)] = (
                entry.max_threads or chip.INFO.max_threads_per_block
            )
        self._log.write("module", id=number, image=self._log.store(ptx))
        if self._streams.is_logging:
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
            raise CallFailed(
                INVALID_VALUE, f"this kernel can have at most {most} bytes of dynamic shared memory"
            )
        self._dynamic_shared[host] = size

    def occupancy(self, host: int, threads: int, shared_bytes: int) -> int:
        kernel = self._kernel(host)
        if not 0 < threads < 1 << 31:
            raise CallFailed(INVALID_VALUE, "a block needs at least one thread")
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
        self._streams.submit(step, stream)

    def _parameters(self, function: Function, args: int) -> bytes:
        packed = b""
        for number, span in enumerate(parameter_spans(function)):
            value = ctypes.string_at(ctypes.c_uint64.from_address(args + 8 * number).value, span.size)
            if span.size == 8 and self._memory.is_pinned(int.from_bytes(value, "little")):
                raise Unreplayable("host memory that is mapped into the GPU")
            packed = packed.ljust(span.address, b"\0") + value
        return packed

    def _check_launch(self, host: int, launch: Launch) -> None:
        name, threads = launch.kernel, math.prod(launch.block)
        if not chip.has_legal_shape(launch):
            detail = f"{name} is launched with the grid {launch.grid} and the block {launch.block}"
            raise CallFailed(INVALID_CONFIGURATION, detail)
        if threads > (most := self._most_threads[self._registered[host]]):
            raise CallFailed(INVALID_VALUE, f"{name} has {threads} threads, but its launch bounds say {most}")
        if launch.shared_bytes > (most := self._shared_limit(host)):
            detail = f"{name} may have {most} bytes of dynamic shared memory, until cudaFuncSetAttribute allows more"
            raise CallFailed(INVALID_VALUE, detail)
        if not (per_sm := chip.blocks_per_sm(self._kernel(host), launch)):
            raise CallFailed(OUT_OF_RESOURCES, f"{threads} threads of {name} need too many registers")
        if launch.cooperative and math.prod(launch.grid) > (room := per_sm * chip.INFO.sm_count):
            raise CallFailed(COOPERATIVE_TOO_LARGE, f"the device holds {room} blocks of {name}")

    def _function(self, host: int) -> Function:
        found = self._registered.get(host)
        if not found or found not in self._most_threads:
            raise CallFailed(INVALID_FUNCTION, "the pointer is not a kernel's")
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
        if (found := self._registered.get(host)) and (span := self._device.expose(*found)):
            return span
        raise CallFailed(INVALID_SYMBOL, "pass the __device__ or __constant__ variable itself, without `&`")
