"""GPU memory that a worker shares with the reference's process, by passing it a file descriptor."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from harness.backends.gpu.driver import CudaError, Gpu, call, cu
from harness.backends.gpu.memory import MappedRegion, PageAccess, download, upload
from harness.backends.interface import Trial, VendorCall, Workload
from harness.backends.sharing import DeviceArray, Keeper, NoRoom, SharedBlock, arrays_of
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import MachineError

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_BY_DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_SPARE_SHARE = 0.03
"""What a trial leaves free, for modules, local memory and a recording's prepared memory."""


class GpuBlock:
    """A `SharedBlock` on the GPU. The worker's kernels cannot reach it, except while the worker allows them."""

    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        self.region = MappedRegion(gpu, nbytes, handle_type=_BY_DESCRIPTOR)
        weakref.finalize(self, self.region.free)
        self.size = self.region.size
        self.descriptor = int(call(cu.cuMemExportToShareableHandle(self.region.handle, _BY_DESCRIPTOR, 0)))
        weakref.finalize(self, os.close, self.descriptor)
        self.region.allow(PageAccess.NONE)

    def read(self, offset: int, nbytes: int) -> Array:
        with self.opened() as address:
            return download(address + offset, (nbytes,), np.dtype(np.uint8))

    def write(self, offset: int, data: Array) -> None:
        with self.opened() as address:
            upload(address + offset, data)

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """Give the block's address, and allow copies to and from it."""
        before = self.region.access
        self.region.allow(PageAccess.WRITE)
        try:
            yield self.region.address
            call(cu.cuCtxSynchronize())  # A copy may return before it has landed.
        finally:
            self.region.allow(before)


class GpuMemory:
    """A GPU's `SharedMemory`."""

    mapper = f"{__name__}:mapped"

    def __init__(self, gpu: Gpu, capacity: int, vacate: Callable[[], None]) -> None:
        self._gpu, self._vacate = gpu, vacate
        self.torch_device, self.capacity = f"cuda:{gpu.ordinal}", capacity

    def free_bytes(self) -> int:
        return int(call(cu.cuMemGetInfo())[0])

    def allocate(self, nbytes: int) -> GpuBlock:
        if not self._gpu.attribute("HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"):
            raise MachineError(
                "This GPU's driver cannot share memory between processes by file descriptor. "
                "Remove `reference_on` and `repair` from task.toml, or use another machine."
            )
        try:
            return GpuBlock(self._gpu, nbytes)
        except CudaError as error:
            if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
        raise NoRoom("The GPU ran out of memory. Stop other programs on it, or use smaller cases.")

    def make_room(self) -> None:
        self._vacate()
        _free_library_memory()

    def clear_for_trial(
        self, keeper: Keeper, workload: Workload, trial: Trial, placed: Callable[[], int]
    ) -> None:
        """Make a trial's values, and then free memory for its buffers and its program, as far as can be.

        `placed` tells how much of the buffers is allocated, which making the values may change.
        """
        arrays, program = arrays_of(trial.values), trial.program
        buffers = sum(buffer.span_bytes for buffer in workload.buffers)
        if isinstance(program, VendorCall):  # Its needs are not known.
            torch = sys.modules.get("torch")
            own = max(0, 2 * buffers - (torch.cuda.memory_reserved(self.torch_device) if torch else 0))
        elif program.recordings:
            own = 0 if trial.keep_globals else sum(block.size for block in program.timed.blocks)
        else:
            own = sum(program.plan.workspaces.values())
        keeper.hold(arrays)
        needed = max(0, buffers - placed()) + own + int(_SPARE_SHARE * self.capacity)
        keeper.hold(arrays, needed)
        if not isinstance(program, VendorCall) and self.free_bytes() < needed:
            _free_library_memory()


class OpenValues:
    """A value set's blocks, with what the value cache tells of a set of its own."""

    def __init__(self, keeper: Keeper, values: ValueSet) -> None:
        self._blocks = keeper.hold(arrays_of(values))
        self.inputs, self.expected = self._addresses(values.inputs), self._addresses(values.expected)

    @property
    def region(self) -> OpenValues:
        """All the blocks as one. As a field it would be a circle, and keep them from being freed."""
        return self

    def allow(self, access: PageAccess) -> None:
        for block in self._blocks.values():
            _on_gpu(block).region.allow(access)

    def _addresses(self, arrays: Mapping[str, Array]) -> dict[str, int]:
        own = cast("Mapping[str, DeviceArray]", arrays)
        return {n: _on_gpu(self._blocks[a.bundle]).region.address + a.offset for n, a in own.items()}


def copied(keeper: Keeper, sources: Sequence[tuple[int, Buffer]]) -> dict[str, Array]:
    """Copy the buffers at these addresses into a new block, and return them as its arrays."""
    bundle = keeper.blank([buffer for _, buffer in sources])
    with _on_gpu(keeper.fetch(bundle)).opened() as start:
        for address, buffer in sources:
            if buffer.nbytes:
                call(cu.cuMemcpyDtoD(start + bundle.offsets[buffer.name], address, buffer.nbytes))
    return bundle.arrays


@contextlib.contextmanager
def mapped(torch: Any, device: str, descriptor: int, size: int) -> Iterator[Any]:
    """Map a block in the reference's process, and give it as a tensor of bytes that is good until the end."""
    torch.cuda.set_device(device)
    torch.cuda.synchronize()  # It makes PyTorch's context the current one, which the driver's calls need.
    access = cu.CUmemAccessDesc()
    access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.location.id = torch.device(device).index
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    with contextlib.ExitStack() as undo:
        handle = call(cu.cuMemImportFromShareableHandle(descriptor, _BY_DESCRIPTOR))
        undo.callback(cu.cuMemRelease, handle)
        address = int(call(cu.cuMemAddressReserve(size, 0, 0, 0)))
        undo.callback(cu.cuMemAddressFree, address, size)
        call(cu.cuMemMap(address, size, 0, handle, 0))
        undo.callback(cu.cuMemUnmap, address, size)
        call(cu.cuMemSetAccess(address, size, [access], 1))
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
        assert tensor.data_ptr() == address, "PyTorch copied the block"
        try:
            yield tensor
        except BaseException:
            with contextlib.suppress(RuntimeError):  # A fault would be raised again, and hide whose it was.
                torch.cuda.synchronize()
            raise
        torch.cuda.synchronize()


def _on_gpu(block: SharedBlock) -> GpuBlock:
    assert isinstance(block, GpuBlock)
    return block


def _free_library_memory() -> None:
    """Give back what a vendor call's PyTorch keeps for later."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
