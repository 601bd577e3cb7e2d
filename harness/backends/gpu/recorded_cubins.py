"""Checks a cubin from a recording before the driver sees it, and finds the words that loading it fills in.

A library's cubin has up to a million symbols, so its tables are read with NumPy.
"""

import re
import struct
from typing import NamedTuple

import numpy as np

from harness.backends.interface import Unloadable
from harness.model.failure import Failure

_HEADER = struct.Struct("<6s26xQQ6xHHHH2x")
_SECTION = np.dtype("<u4,<u4,<u8,<u8,<u8,<u8,<u4,<u4,<u8,<u8")
_SECTION.names = ("name", "type", "flags", "address", "offset", "size", "link", "info", "align", "entry")
_SYMBOL = np.dtype("<u4,u1,u1,<u2,<u8,<u8")
_SYMBOL.names = ("name", "info", "other", "section", "value", "size")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL_TABLE, _RELA, _REL = 2, 4, 9
_WITHOUT_BYTES = (0, 8, 0x7000_0007, 0x7000_0009, 0x7000_000A)
"""The types of section that take no room in the file, NVIDIA's global, local and shared memory among them."""
_OBJECTS = (1, 13)
_REFUSED = {
    "device malloc": re.compile(rb"malloc$|__nv_aligned_device_malloc"),
    "dynamic parallelism": re.compile(
        rb"__cudaCDP|cudaLaunchDevice|cudaGraphLaunch|cnp[A-Z]|__cuda_syscall_cnp"
    ),
}


class CubinFacts(NamedTuple):
    """What a replay needs to know of a cubin."""

    variables: list[str]
    addresses_in: dict[str, list[int]]
    """For each variable that starts with addresses in it, such as a vtable, their offsets."""


def inspect_cubin(image: bytes) -> CubinFacts:
    """Raise `Unloadable` unless the file's tables lie within it, and it uses nothing that outlasts a replay."""
    try:
        sections = _sections(image)
        table = sections[sections["type"] == _SYMBOL_TABLE][0]
        symbols = np.frombuffer(image, _SYMBOL, int(table["size"]) // _SYMBOL.itemsize, int(table["offset"]))
        strings = int(sections[table["link"]]["offset"])

        def name_of(symbol: np.void) -> bytes:
            start = strings + int(symbol["name"])
            return image[start : image.index(b"\0", start)]

        imported = [name_of(symbol) for symbol in symbols[symbols["section"] == 0]]
        relocations = sections[np.isin(sections["type"], (_RELA, _REL))]
        objects = symbols[np.isin(symbols["info"] & 15, _OBJECTS) & (symbols["section"] != 0)]
        variables, addresses_in = [name_of(symbol).decode() for symbol in objects], {}
        for symbol in objects[objects["size"] >= 8]:
            for section in relocations[relocations["info"] == symbol["section"]]:
                words = np.frombuffer(image, "<i8", int(section["size"]) // 8, int(section["offset"]))
                offsets = words[:: 3 if section["type"] == _RELA else 2] - int(symbol["value"])
                if inside := offsets[(offsets >= 0) & (offsets < int(symbol["size"]))].tolist():
                    addresses_in[name_of(symbol).decode()] = inside
    except (ValueError, IndexError, OverflowError, struct.error):
        message = "The recording is damaged: a module is no whole cubin."
        raise Unloadable(Failure(status="runtime_error", message=message)) from None
    for what, pattern in _REFUSED.items():
        if any(map(pattern.match, imported)):
            message = f"A module of the host code uses {what}, which cannot be replayed."
            raise Unloadable(Failure(status="unsupported", message=message))
    return CubinFacts(variables, addresses_in)


def _sections(image: bytes) -> np.ndarray:
    magic, segments_at, sections_at, segment_size, segments, section_size, count = _HEADER.unpack_from(image)
    if (
        magic != b"\x7fELF\2\1"
        or section_size != _SECTION.itemsize
        or (segments and segment_size != _SEGMENT.size)
    ):
        raise ValueError
    count = count or int(np.frombuffer(image, _SECTION, 1, sections_at)[0]["size"])
    sections = np.frombuffer(image, _SECTION, count, sections_at)
    stored = sections[~np.isin(sections["type"], _WITHOUT_BYTES)]
    ranges = [_SEGMENT.unpack_from(image, segments_at + number * _SEGMENT.size) for number in range(segments)]
    ranges += zip(stored["offset"].tolist(), stored["size"].tolist(), strict=True)
    if any(offset + size > len(image) for offset, size in ranges):
        raise ValueError
    return sections
