"""Finds the PTX in the fat binary that nvcc embeds in a library."""

import ctypes
import struct

from harness.backends.sim.faults import Unsupported

_MAGIC, _PTX = 0xBA55ED50, 1
_HEADER = struct.Struct("<IHHQ")
"""The magic number, the version, the header's size, and the size of the entries after it."""
_ENTRY = struct.Struct("<HHIQ")
"""An entry's kind, its version, its header's size and its content's size."""


def embedded_ptx(address: int) -> bytes:
    """Return the PTX of the uncompressed fat binary at a host address."""
    magic, _, header_bytes, size = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
    entries, position = ctypes.string_at(address + header_bytes, size if magic == _MAGIC else 0), 0
    while position < len(entries):
        kind, _, header_bytes, size = _ENTRY.unpack_from(entries, position)
        start = position + max(header_bytes, _ENTRY.size)
        position = start + size
        if kind == _PTX:
            return entries[start:position].rstrip(b"\0")
    raise Unsupported("device code that has no PTX")
