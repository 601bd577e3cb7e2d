"""Device memory with unmapped guards, whose access can be withdrawn."""

from __future__ import annotations

import contextlib
import functools
import mmap
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.backends.gpu.driver import Gpu, call, cu

if TYPE_CHECKING:
    from harness.model.dtypes import Array


class PageAccess(Enum):
    """What the GPU may do with a mapped region."""

    NONE = "NONE"
    READ = "READ"
    WRITE = "READWRITE"


class MappedRegion:
    """A physical allocation, mapped between two unmapped guards. It starts out writable.

    With an `address`, the caller has reserved that range and sees to the guards. With a `handle_type`, its
    `handle` can be exported in that form.
    """

    def __init__(self, gpu: Gpu, nbytes: int, address: int | None = None, handle_type: Any = None) -> None:
        self._ordinal = gpu.ordinal
        properties, page = _allocation_rules(gpu.ordinal, handle_type)
        self.size = round_up(max(nbytes, 1), page)
        self.access = PageAccess.NONE
        with contextlib.ExitStack() as undo:
            if address is None:
                reserved = int(call(cu.cuMemAddressReserve(self.size + 2 * page, 0, 0, 0)))
                undo.callback(cu.cuMemAddressFree, reserved, self.size + 2 * page)
                address = reserved + page
            self.address = address
            self.handle = handle = call(cu.cuMemCreate(self.size, properties, 0))
            undo.callback(cu.cuMemRelease, handle)
            call(cu.cuMemMap(self.address, self.size, 0, handle, 0))
            mapping = undo.enter_context(contextlib.ExitStack())
            mapping.callback(cu.cuMemUnmap, self.address, self.size)
            self.allow(PageAccess.WRITE)
            self.unmap = mapping.close
            """Give up the addresses, but keep the pages until `free`."""
            self.free = undo.pop_all().close

    def allow(self, access: PageAccess) -> None:
        """Set the GPU's access to the region. The stream must be idle."""
        if access is not self.access:
            call(cu.cuMemSetAccess(self.address, self.size, _descriptor(self._ordinal, access), 1))
            self.access = access


def page_bytes(gpu: Gpu) -> int:
    return _allocation_rules(gpu.ordinal)[1]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def upload(address: int, array: Array) -> None:
    if not array.size:  # An empty buffer's address may lie just past its mapping.
        return
    contiguous = np.ascontiguousarray(array)
    call(cu.cuMemcpyHtoD(address, contiguous.ctypes.data, contiguous.nbytes))
    if isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)  # Else every value set's file would stay resident at once.


def download(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    array = np.empty(shape, dtype)
    if array.size:
        call(cu.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))
    return array


@functools.cache
def _allocation_rules(ordinal: int, handle_type: Any = None) -> tuple[Any, int]:
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    if handle_type is not None:
        properties.requestedHandleTypes = handle_type
    minimum = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    return properties, int(call(cu.cuMemGetAllocationGranularity(properties, minimum)))


@functools.cache
def _descriptor(ordinal: int, access: PageAccess) -> list[Any]:
    descriptor = cu.CUmemAccessDesc()
    descriptor.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    descriptor.location.id = ordinal
    descriptor.flags = getattr(cu.CUmemAccess_flags, f"CU_MEM_ACCESS_FLAGS_PROT_{access.value}")
    return [descriptor]
