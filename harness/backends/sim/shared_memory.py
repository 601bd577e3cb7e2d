"""The simulator's shared blocks: anonymous files, which PyTorch on the CPU maps."""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.backends.sharing import NoRoom

if TYPE_CHECKING:
    from harness.model.dtypes import Array


class HostBlock:
    """A `SharedBlock` in the host's memory."""

    def __init__(self, nbytes: int) -> None:
        self.descriptor, self.size = os.memfd_create("kernel-mcp"), -(-max(nbytes, 1) // 8) * 8
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, self.size)
        self._bytes = np.frombuffer(mmap.mmap(self.descriptor, self.size), np.uint8)

    def opened(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def read(self, offset: int, nbytes: int) -> Array:
        return self._bytes[offset : offset + nbytes].copy()

    def write(self, offset: int, data: Array) -> None:
        self._bytes[offset : offset + data.size] = data


class HostMemory:
    """The simulator's `SharedMemory`. It allows itself half of the host's."""

    torch_device = "cpu"
    mapper = f"{__name__}:mapped"

    def __init__(self) -> None:
        self.capacity = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
        self._blocks = weakref.WeakSet[HostBlock]()

    def free_bytes(self) -> int:
        return self.capacity - sum(block.size for block in self._blocks)

    def allocate(self, nbytes: int) -> HostBlock:
        if nbytes > self.free_bytes():
            raise NoRoom("The values take over half of this machine's memory. Use smaller cases.")
        self._blocks.add(block := HostBlock(nbytes))
        return block

    def make_room(self) -> None:
        """Do nothing: the simulator's own memory is not counted."""


@contextlib.contextmanager
def mapped(torch: Any, device: str, descriptor: int, size: int) -> Iterator[Any]:
    yield torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
