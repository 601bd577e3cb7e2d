"""The GPU as the jailed process sees it. It uses ctypes alone, so that the jail starts quickly."""

import contextlib
import ctypes
import itertools
import json
import mmap
import struct
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from harness.backends.gpu.recorder import window
from harness.model.bench import DATA, LOG, DeviceFault

_PAGE_BYTES = 2 << 20
_PINNED_ON_DEVICE = struct.pack("<iiii16x", 1, 0, 1, 0)
"""A `CUmemAllocationProp` for device 0, the only one that the jail sees."""
_READ_WRITE = struct.pack("<iii", 1, 0, 3)
_NO_RESERVE = 0x4000
_STACK_ROOM = 64 << 30
_LOWEST_POOL = 8 << 30


class GpuBench:
    """Opens the GPU, places the task's buffers on it, and has `recorder.cpp` log the candidate's work."""

    warm_ups = 3
    """Autotuning takes the first, and some code captures a graph on the second or third."""

    def __init__(self, library: Path, records: bool) -> None:
        libc = _fill_addresses_above(window.MIDDLE)
        self._driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self._recorder = ctypes.CDLL(str(library)) if records else None
        if self._recorder and (error := self._recorder.recorder_attach(LOG.encode(), DATA.encode())):
            raise DeviceFault(f"Host code cannot be recorded here: CUPTI gave error {error}.", "unsupported")
        self._mapped: list[tuple[int, int]] = []
        context, address = c_void_p(), c_uint64()
        start, size = c_uint64(window.BUFFERS_START), c_uint64(window.END - window.BUFFERS_START)
        try:
            self._call("cuInit", 0)
            self._call("cuDevicePrimaryCtxRetain", byref(context), 0)
            self._call("cuCtxSetCurrent", context)
            libc.munmap(start, size)
            self._call("cuMemAddressReserve", byref(address), size, c_uint64(0), start, c_uint64(0))
        except DeviceFault as fault:
            raise DeviceFault(f"CUDA does not start in the jail. {fault}", "unsupported") from None
        if address.value != start.value:
            raise DeviceFault("The driver does not give the jail the addresses that it needs.", "unsupported")
        # The driver gives the pool of cudaMallocAsync the lowest free addresses, which compute-sanitizer takes too.
        for gap in _free_addresses(_LOWEST_POOL, window.START):
            _reserve(libc, gap.start, len(gap))

    def place(self, buffers: Sequence[tuple[int, int]]) -> None:
        """Map the buffers with a page to spare on each side. A small overrun is for the replay to explain."""
        self.wait()
        while self._mapped:
            self._call("cuMemUnmap", *map(c_uint64, self._mapped.pop()))
        for address, nbytes in buffers:
            first, last = address // _PAGE_BYTES - 1, (address + nbytes) // _PAGE_BYTES + 2
            start, size = c_uint64(first * _PAGE_BYTES), c_uint64((last - first) * _PAGE_BYTES)
            handle = c_uint64()
            self._call("cuMemCreate", byref(handle), size, _PINNED_ON_DEVICE, c_uint64(0))
            self._call("cuMemMap", start, size, c_uint64(0), handle, c_uint64(0))
            self._call("cuMemRelease", handle)
            self._call("cuMemSetAccess", start, size, _READ_WRITE, c_uint64(1))
            self._mapped.append((start.value, size.value))

    def write(self, address: int, data: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), data, c_uint64(len(data)))
        self.wait()

    def repeat(self, address: int, size: int, data: bytes) -> None:
        self.write(address, data)
        full = len(data)
        while full < size:
            step = min(full, size - full)
            self._call("cuMemcpyDtoD_v2", c_uint64(address + full), c_uint64(address), c_uint64(step))
            full += step
        self.wait()

    def read(self, address: int, size: int) -> bytearray:
        # With a second copy, malloc would give the pages back and fault them in again each time.
        data = bytearray(size)
        if size:
            target = (ctypes.c_char * size).from_buffer(data)
            self._call("cuMemcpyDtoH_v2", target, c_uint64(address), c_uint64(size))
        return data

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def begin(self, scratch: Sequence[tuple[int, int]]) -> None:
        assert self._recorder
        self.wait()
        pairs = b"".join(struct.pack("<2Q", *pair) for pair in sorted(scratch))
        self._require(self._recorder.recorder_begin(pairs, c_uint64(len(scratch))))

    def start_call(self) -> None:
        assert self._recorder
        self._recorder.recorder_start_call()

    def end_call(self, returned: Mapping[str, int]) -> None:
        assert self._recorder
        self._recorder.recorder_end_call(json.dumps(dict(returned)).encode())

    def _call(self, function: str, *arguments: object) -> None:
        with self._unwatched():
            self._require(getattr(self._driver, function)(*arguments))

    def _require(self, status: int) -> None:
        if status:
            name, text = ctypes.c_char_p(b"CUDA error"), ctypes.c_char_p(b"")
            self._driver.cuGetErrorName(status, byref(name))
            self._driver.cuGetErrorString(status, byref(text))
            cause = f"{(name.value or b'').decode()} ({(text.value or b'').decode()})"
            raise DeviceFault(f"The GPU reported {cause}. Check the kernels' indices, masks and alignment.")

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        if self._recorder:
            self._recorder.recorder_ignore(1)
        try:
            yield
        finally:
            if self._recorder:
                self._recorder.recorder_ignore(0)


def _fill_addresses_above(ceiling: int) -> Any:
    """Reserve every large free range above an address, so that all later mappings lie just below it."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_int64
    for size in (1 << bits for bits in range(45, 23, -1)):
        while (address := _reserve(libc, 0, size)) >= ceiling:
            pass
        if address > 0:
            libc.munmap(c_uint64(address), c_uint64(size))
    # Linux leaves a gap of random size below the stack, and the driver prefers one that fits to the address asked for.
    for gap in _free_addresses(ceiling, 1 << 47):
        if len(gap) > 2 * _STACK_ROOM:
            _reserve(libc, gap.start, len(gap) - _STACK_ROOM)
    return libc


def _free_addresses(low: int, high: int) -> list[range]:
    """Return the gaps between this process's mappings, as far as they lie between two addresses."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    mapped = [[int(each, 16) for each in line.split()[0].split("-")] for line in lines]
    gaps = (
        range(max(end, low), min(start, high))
        for (_, end), (start, _) in itertools.pairwise([[0, 0], *mapped])
    )
    return list(filter(None, gaps))


def _reserve(libc: Any, address: int, size: int) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return int(libc.mmap(c_uint64(address), c_uint64(size), 0, flags, -1, c_uint64(0)))
