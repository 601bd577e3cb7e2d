"""Builds and launches the kernels in helper_kernels.cu."""

import contextlib
import ctypes
import hashlib
import secrets
import struct
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from harness.backends.gpu.driver import Gpu, call, cu
from harness.backends.gpu.memory import MappedRegion, PageAccess
from harness.backends.gpu.stream import LoadedModule, Stream, u32, u64
from harness.common.files import write_atomically
from harness.common.installation import cache_folder, cuda_major, prefer_installed_release
from harness.model.errors import MachineError


class Operation(IntEnum):
    """What a `MemoryOp` does. The numbers match those in helper_kernels.cu."""

    POISON = 0
    COPY = 1
    DEMOTE = 2
    CHECK_POISON = 3
    CHECK_SAME = 4
    CHECK_CLOSE = 5


_FLOAT_FORMATS = ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64")
_OP = struct.Struct("<6Q2di2h")
_OPS_PER_LAUNCH = 48
LONGEST_HOLD_S = 0.05
"""A held stream is let go after this long, as the host may itself be waiting for it."""
_THREADS = 256


def format_of(dtype: str, size: int) -> int:
    """Return the code by which helper_kernels.cu knows an element type."""
    return 4 + _FLOAT_FORMATS.index(dtype) if dtype in _FLOAT_FORMATS else size.bit_length() - 1


class MemoryOp(NamedTuple):
    """One fill, copy or check of device memory. The fields are packed in this order for the GPU."""

    target: int
    source: int = 0
    begin: int = 0
    end: int = 0
    seed: int = 0
    poison_bits: int = 0
    atol: float = 0.0
    rtol: float = 0.0
    operation: Operation = Operation.POISON
    target_format: int = 0
    source_format: int = 0


class BadElements(NamedTuple):
    """How many elements a check found wrong, and the position of the first."""

    bad: int
    first: int


class HelperKernels:
    """The referee's own kernels, which poison, copy and check memory, and reset caches between runs."""

    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._stream = stream
        self._sm_count = gpu.attribute("MULTIPROCESSOR_COUNT")
        shared_bytes = gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        module = LoadedModule(helper_cubin(gpu.arch))
        self._do_ops = module.function("do_ops")
        self.scrub_shared = stream.bind(
            module.function("scrub_shared", shared_bytes),
            (self._sm_count, 1, 1),
            (1024, 1, 1),
            [u32(shared_bytes // 4), secrets.token_bytes(4)],
            shared_bytes,
        )
        self._read_through = module.function("read_through")
        self._hold_stream = module.function("hold_stream")
        self._zero_bytes = module.function("zero_bytes")
        self._tallies = int(call(cu.cuMemAlloc(16 * _OPS_PER_LAUNCH)))
        host = int(call(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        self._ticket = ctypes.c_uint32.from_address(host)
        self._ticket_address = int(call(cu.cuMemHostGetDevicePointer(host, 0)))
        # Read-only, so that a candidate cannot keep notes in it.
        self._ballast = MappedRegion(gpu, 2 * gpu.attribute("L2_CACHE_SIZE"))
        self.do([MemoryOp(self._ballast.address, end=self._ballast.size)])
        self._ballast.allow(PageAccess.READ)
        self.flush_l2 = self.bind_read(self._ballast.address, self._ballast.size)

    def do(self, ops: Sequence[MemoryOp]) -> list[BadElements]:
        """Run the operations to completion, and return what each found."""
        tallies = []
        for start in range(0, len(ops), _OPS_PER_LAUNCH):
            batch = ops[start : start + _OPS_PER_LAUNCH]
            table = b"".join(_OP.pack(*op) for op in batch)
            args = [table.ljust(_OP.size * _OPS_PER_LAUNCH, b"\0"), u64(self._tallies)]
            blocks = self._blocks_for(max(op.end - op.begin for op in batch) // 32)
            launch = self._stream.bind(self._do_ops, (blocks, len(batch), 1), (_THREADS, 1, 1), args)
            if all(op.operation < Operation.CHECK_POISON for op in batch):
                launch()
                self._stream.synchronize()
                tallies += [BadElements(0, 0)] * len(batch)
                continue
            found = (ctypes.c_uint64 * (2 * len(batch)))()
            call(cu.cuMemsetD8Async(self._tallies, 0, ctypes.sizeof(found), self._stream.handle))
            launch()
            call(cu.cuMemcpyDtoH(ctypes.addressof(found), self._tallies, ctypes.sizeof(found)))
            tallies += [BadElements(found[2 * i], 2**64 - 1 - found[2 * i + 1]) for i in range(len(batch))]
        return tallies

    def bind_read(self, address: int, nbytes: int) -> Callable[[], None]:
        """Return a launch that reads through this memory, which pulls it into the L2 cache."""
        vectors = -(-(address % 16 + nbytes) // 16)
        args = [u64(address - address % 16), u64(vectors), u64(0)]
        return self._stream.bind(
            self._read_through, (self._blocks_for(vectors), 1, 1), (_THREADS, 1, 1), args
        )

    def bind_zero(self, address: int, nbytes: int) -> Callable[[], None]:
        """Return a launch that fills this memory with zeros."""
        grid = (self._blocks_for(nbytes // 16), 1, 1)
        return self._stream.bind(self._zero_bytes, grid, (_THREADS, 1, 1), [u64(address), u64(nbytes)])

    @contextlib.contextmanager
    def holding_stream(self) -> Iterator[None]:
        """Delay what is queued inside until the end, so the host's gaps between launches are not timed."""
        ticket = (self._ticket.value + 1) % 2**32
        args = [u64(self._ticket_address), u32(ticket), u64(int(LONGEST_HOLD_S * 1e9))]
        self._stream.bind(self._hold_stream, (1, 1, 1), (1, 1, 1), args)()
        try:
            yield
        finally:
            self._ticket.value = ticket

    def mark(self) -> None:
        """Launch a kernel that does nothing, whose record tells the timer where a span ends."""
        self.bind_zero(self._tallies, 0)()

    def _blocks_for(self, items: int) -> int:
        return max(1, min(-(-items // _THREADS), 8 * self._sm_count))


def helper_cubin(arch: str) -> bytes:
    """Return the helper kernels' cubin.

    It is cached on disk, because NVRTC's first use would double the time that a new worker takes to start.
    """
    source = Path(__file__).with_name("helper_kernels.cu").read_bytes()
    file = cache_folder() / f"helpers-cu{cuda_major()}-{arch}-{hashlib.sha256(source).hexdigest()[:16]}.cubin"
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    cubin = _compile(source, arch)
    with contextlib.suppress(OSError):
        write_atomically(file, hashlib.sha256(cubin).digest() + cubin)
    return cubin


def _compile(source: bytes, arch: str) -> bytes:
    prefer_installed_release("nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source, b"helper_kernels.cu", 0, [], [])
    try:
        if nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={arch}".encode()])[0]:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise MachineError(
                f"NVRTC cannot build for this GPU ({arch}): {log.decode(errors='replace')[:500]} "
                "A GPU that is newer than NVRTC needs a newer cuda-toolkit package: see docs/machines.md."
            )
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
