"""Loads modules and queues launches."""

import contextlib
import ctypes
import functools
import itertools
import math
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.backends.gpu import tensor_maps
from harness.backends.gpu.driver import CudaError, call, cu
from harness.backends.gpu.memory import download, upload
from harness.backends.gpu.recorded_cubins import inspect_cubin
from harness.model.artifact import Artifact, Kernel
from harness.model.plan import Argument, Dim3, Launch, TensorMap, argument_bytes

_DYNAMIC_SHARED = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_LARGE_CLUSTERS = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
_PORTABLE_CLUSTER_BLOCKS = 8


class LoadedModule:
    """A cubin loaded into the current context."""

    def __init__(self, cubin: bytes) -> None:
        self._handle = call(cu.cuModuleLoadData(cubin))

    def function(self, symbol: str, shared_bytes: int = 0) -> Any:
        """Return a kernel's handle, raising its dynamic shared memory limit to `shared_bytes` if needed."""
        function = call(cu.cuModuleGetFunction(self._handle, symbol.encode()))
        if shared_bytes and shared_bytes > call(cu.cuFuncGetAttribute(_DYNAMIC_SHARED, function)):
            call(cu.cuFuncSetAttribute(function, _DYNAMIC_SHARED, shared_bytes))
        return function

    def variable(self, name: str) -> tuple[int, int]:
        """Return a variable's address and size."""
        address, size = call(cu.cuModuleGetGlobal(self._handle, name.encode()))
        return int(address), int(size)

    def unload(self) -> None:
        call(cu.cuModuleUnload(self._handle))


class LoadedArtifact:
    """An artifact's modules, one of ordinary kernels and one of Tile kernels, each loaded on first use."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._modules: dict[bytes, LoadedModule] = {}

    def function(self, launch: Launch) -> Any:
        kernel = self._artifact.kernels[launch.kernel]
        cubin = self._artifact.cubin_of(kernel)
        if cubin not in self._modules:
            self._modules[cubin] = LoadedModule(cubin)
        function = self._modules[cubin].function(kernel.symbol, launch.shared_bytes)
        if launch.cluster and math.prod(launch.cluster) > _PORTABLE_CLUSTER_BLOCKS:
            call(cu.cuFuncSetAttribute(function, _LARGE_CLUSTERS, 1))
        return function

    def read_variables(self) -> tuple[bytes, ...]:
        """Return what each variable of the loaded modules holds."""
        return tuple(download(at, (size,), np.dtype(np.uint8)).tobytes() for at, size in self._variables())

    def flip(self, noise: Sequence[bytes]) -> None:
        """Flip these bits, which are given for each of `read_variables`."""
        for (address, size), bits in zip(self._variables(), noise, strict=True):
            if (mask := np.frombuffer(bits, np.uint8)).any():
                upload(address, download(address, (size,), mask.dtype) ^ mask)
        call(cu.cuCtxSynchronize())

    def _variables(self) -> list[tuple[int, int]]:
        found = []
        for cubin, module in self._modules.items():
            for name in inspect_cubin(cubin).variables:
                with contextlib.suppress(CudaError):  # It is shared memory, or one kernel's constants.
                    found.append(module.variable(name))
        return found

    def unload(self) -> None:
        while self._modules:
            self._modules.popitem()[1].unload()


class Stream:
    """A CUDA stream that counts the kernels launched on it."""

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
        cluster: Dim3 | None = None,
    ) -> Callable[[], None]:
        """Prepare a launch, and return a function that only has to queue the kernel."""
        packed = ctypes.create_string_buffer(b"".join(args))
        starts = itertools.accumulate((len(arg) for arg in args), initial=ctypes.addressof(packed))
        pointers = (ctypes.c_void_p * (len(args) + 1))(*starts)

        common = (function, *grid, *block, shared_bytes, self.handle, ctypes.addressof(pointers))
        if cluster:
            config = self._in_clusters(grid, block, shared_bytes, cooperative, cluster)
            queue = functools.partial(cu.cuLaunchKernelEx, config, function, ctypes.addressof(pointers), 0)
        elif cooperative:
            queue = functools.partial(cu.cuLaunchCooperativeKernel, *common)
        else:
            queue = functools.partial(cu.cuLaunchKernel, *common, 0)

        def launch(_keep_alive: object = (packed, pointers)) -> None:
            call(queue())
            self.launched += 1

        return launch

    def bind_launch(
        self, loaded: LoadedArtifact, launch: Launch, addresses: Mapping[str, int]
    ) -> Callable[[], None]:
        """Prepare a planned launch, given the addresses of its buffers and workspaces."""

        def value(arg: Argument) -> bytes:
            if isinstance(arg, TensorMap):
                return tensor_maps.encode(arg, addresses[arg.buffer])
            return argument_bytes(arg, addresses.__getitem__)

        shape = (launch.shared_bytes, launch.cooperative, launch.cluster)
        return self.bind(
            loaded.function(launch), launch.grid, launch.block, list(map(value, launch.args)), *shape
        )

    def _in_clusters(
        self, grid: Dim3, block: Dim3, shared_bytes: int, cooperative: bool, cluster: Dim3
    ) -> Any:
        config, size, together = cu.CUlaunchConfig(), cu.CUlaunchAttribute(), cu.CUlaunchAttribute()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.hStream = shared_bytes, self.handle
        size.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z = cluster
        together.id, together.value.cooperative = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
        config.attrs, config.numAttrs = [size, together][: 1 + cooperative], 1 + cooperative
        return config

    def synchronize(self) -> None:
        call(cu.cuStreamSynchronize(self.handle))

    def finishes_within(self, seconds: float) -> bool:
        """Wait for the stream, and return False if it is still busy after so many seconds."""
        start = time.monotonic()
        while cu.cuStreamQuery(self.handle)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            waited = time.monotonic() - start
            if waited > seconds:
                return False
            if waited > 0.005:
                time.sleep(min(waited / 50, 0.01))
        self.synchronize()  # Raises the kernel's fault, if any, and flushes its printf.
        return True


def resources_of(function: Any, symbol: str) -> Kernel:
    """Describe a loaded kernel. The driver does not tell spills from other local memory."""

    def get(name: str) -> int:
        return int(
            call(
                cu.cuFuncGetAttribute(getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function)
            )
        )

    return Kernel(
        symbol=symbol,
        parameters=(),
        registers=get("NUM_REGS"),
        static_shared_bytes=get("SHARED_SIZE_BYTES"),
        stack_bytes=get("LOCAL_SIZE_BYTES"),
        spill_store_bytes=0,
        spill_load_bytes=0,
    )


def u64(value: int) -> bytes:
    return struct.pack("<Q", value)


def u32(value: int) -> bytes:
    return struct.pack("<I", value)
