"""A stand-in for CuPy, whose arrays are in the host's memory and whose streams only say which is current."""

from types import SimpleNamespace
from typing import ClassVar

import numpy as np

dtype = np.dtype


class ndarray(np.ndarray):
    device = SimpleNamespace(id=0)

    def __new__(cls, shape, dtype, pointer, strides=None):
        facts = {"data": (pointer.ptr, False), "shape": shape, "typestr": np.dtype(dtype).str, "version": 3}
        facts["strides"] = strides
        return np.asarray(SimpleNamespace(__array_interface__=facts, owner=pointer)).view(cls)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class Stream:
    entered: ClassVar = []

    def __init__(self, ptr):
        self.ptr = ptr

    def __enter__(self):
        self.entered.append(self)

    def __exit__(self, *_):
        self.entered.pop()


Stream.null = Stream(0)
cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=lambda device=0: (Stream.entered or [Stream.null])[-1],
    UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(ptr=ptr, owner=owner),
    MemoryPointer=lambda memory, offset: memory,
)


def empty(shape, dtype="float32"):
    room = np.full(np.prod(shape) * np.dtype(dtype).itemsize + 256, 255, np.uint8)
    start = -room.ctypes.data % 256
    return room[start : start + room.size - 256].view(dtype).reshape(shape).view(ndarray)


def asarray(values, dtype="float32"):
    made = empty(np.shape(values), dtype)
    made[...] = values
    return made


def ascontiguousarray(array):
    return array if array.flags.c_contiguous else array.copy()
