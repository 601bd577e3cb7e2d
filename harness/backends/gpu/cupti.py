"""The few CUPTI calls that give each kernel's start and end.

They go through ctypes, not cupti-python: that builds a NumPy record for every kernel, the referee's own
included, which was a third of all the time that a measurement took.
"""

import ctypes
import struct
from ctypes import POINTER, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from cuda.pathfinder import load_nvidia_dynamic_lib

from harness.common.installation import prefer_installed_release
from harness.model.errors import MachineError

MEMCPY, MEMSET, CONCURRENT_KERNEL = 1, 2, 10
RECORD = struct.Struct("=I12xQQ")
"""The offsets of `kind`, `start` and `end`, which are the same in every version of these three records."""
LAUNCH_NUMBER = struct.Struct("=92xI")
"""The offset of a kernel record's `correlationId`, which grows with each call of the driver."""

_FLUSH_FORCED = 1
_BUFFER_BYTES = 1 << 18
_Requested = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_Completed = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
_REGISTERED: list[object] = []
"""Every callback that CUPTI was given. It cannot be made to forget one, so none may ever be freed."""


class Record(NamedTuple):
    """The start and end of one kernel, memcpy or memset on the GPU."""

    start_ns: int
    end_ns: int
    is_kernel: bool
    launch_number: int = 0


def cupti_library() -> Path:
    prefer_installed_release("cupti")
    return Path(load_nvidia_dynamic_lib("cupti").abs_path)


class KernelTrace:
    """Collects CUPTI's activity records. Make only one in a process, as CUPTI's callbacks are global."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(str(cupti_library()))
        self._library.cuptiActivityGetNextRecord.argtypes = [c_void_p, c_size_t, POINTER(c_void_p)]
        self._lent: dict[int, object] = {}
        self._records: list[Record] = []
        callbacks = _Requested(self._lend), _Completed(self._take_back)
        _REGISTERED.extend(callbacks)
        self._call("cuptiActivityRegisterCallbacks", *callbacks)
        self._call("cuptiActivityEnable", c_int(CONCURRENT_KERNEL))

    def include_copies(self) -> None:
        """Record memcpy and memset from now on, since a library may do part of its work with them."""
        for kind in (MEMCPY, MEMSET):
            self._call("cuptiActivityEnable", c_int(kind))

    def stop(self) -> None:
        """Stop recording, so that records which nobody drains neither slow launches nor fill memory."""
        for kind in (MEMCPY, MEMSET, CONCURRENT_KERNEL):
            self._library.cuptiActivityDisable(c_int(kind))

    def drain(self) -> list[Record]:
        """Return the records made since the last call, in order of start. The GPU must be idle."""
        self._call("cuptiActivityFlushAll", c_uint32(_FLUSH_FORCED))
        records, self._records = self._records, []
        return sorted(records)

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_back(self, _context: int, _stream: int, address: int, _size: int, valid_bytes: int) -> None:
        record = c_void_p()
        while valid_bytes and not self._library.cuptiActivityGetNextRecord(address, valid_bytes, record):
            kind, start, end = RECORD.unpack(ctypes.string_at(record, RECORD.size))
            if kind == CONCURRENT_KERNEL:
                (number,) = LAUNCH_NUMBER.unpack(ctypes.string_at(record, LAUNCH_NUMBER.size))
                self._records.append(Record(start, end, True, number))
            elif kind in (MEMCPY, MEMSET):
                self._records.append(Record(start, end, False))
        del self._lent[address]

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = ctypes.c_char_p()
            self._library.cuptiGetResultString(status, ctypes.byref(name))
            raise MachineError(f"{function} answered {(name.value or b'').decode() or status}")
