"""Loads modules and queues launches."""

import ctypes
import itertools
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.artifact import Artifact
from harness.gpu.driver import call, cu
from harness.plan import Dim3, Launch, Pointer

_DYNAMIC_SHARED = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class Module:
    def __init__(self, cubin: bytes) -> None:
        self._handle = call(cu.cuModuleLoadData(cubin))

    def function(self, symbol: str, shared_bytes: int = 0) -> Any:
        function = call(cu.cuModuleGetFunction(self._handle, symbol.encode()))
        if shared_bytes and shared_bytes > call(cu.cuFuncGetAttribute(_DYNAMIC_SHARED, function)):
            call(cu.cuFuncSetAttribute(function, _DYNAMIC_SHARED, shared_bytes))
        return function

    def unload(self) -> None:
        call(cu.cuModuleUnload(self._handle))


class Stream:
    def __init__(self, handle: int | None = None) -> None:
        self.handle = call(cu.cuStreamCreate(0)) if handle is None else handle
        self.launched = 0
        """Kernels queued so far, by which the CUPTI timer finds a run's records."""

    def bind(
        self,
        function: Any,
        grid: Dim3,
        block: Dim3,
        args: Sequence[bytes],
        shared_bytes: int = 0,
        cooperative: bool = False,
    ) -> Callable[[], None]:
        """A launch with all its preparation done, so that calling it only queues the kernel."""
        packed = ctypes.create_string_buffer(b"".join(args))
        starts = itertools.accumulate((len(arg) for arg in args), initial=ctypes.addressof(packed))
        pointers = (ctypes.c_void_p * (len(args) + 1))(*starts)

        def launch(_keep_alive: object = packed) -> None:
            common = (function, *grid, *block, shared_bytes, self.handle, ctypes.addressof(pointers))
            call(cu.cuLaunchCooperativeKernel(*common) if cooperative else cu.cuLaunchKernel(*common, 0))
            self.launched += 1

        return launch

    def bind_launch(
        self, module: Module, artifact: Artifact, launch: Launch, addresses: Mapping[str, int]
    ) -> Callable[[], None]:
        function = module.function(artifact.kernels[launch.kernel].symbol, launch.shared_bytes)
        args = [u64(addresses[arg.name]) if isinstance(arg, Pointer) else arg for arg in launch.args]
        return self.bind(function, launch.grid, launch.block, args, launch.shared_bytes, launch.cooperative)

    def synchronize(self) -> None:
        call(cu.cuStreamSynchronize(self.handle))

    def finishes_within(self, seconds: float) -> bool:
        start = time.monotonic()
        while cu.cuStreamQuery(self.handle)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            waited = time.monotonic() - start
            if waited > seconds:
                return False
            if waited > 0.005:
                time.sleep(min(waited / 50, 0.01))
        self.synchronize()  # Raises the kernel's fault, if any, and flushes its printf.
        return True


def u64(value: int) -> bytes:
    return struct.pack("<Q", value)


def u32(value: int) -> bytes:
    return struct.pack("<I", value)
