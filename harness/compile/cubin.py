"""Reads the sections and symbols of a cubin, which is a 64-bit ELF file."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SYMBOL_TABLE, _SECTION_SYMBOL = 2, 3
_SIZED_ATTRIBUTE = 4


class Section(NamedTuple):
    name: str
    kind: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    section: int
    is_section: bool


class Cubin:
    def __init__(self, data: bytes) -> None:
        self._data = data
        (table,) = struct.unpack_from("<Q", data, 0x28)
        entry_size, count, titles = struct.unpack_from("<HHH", data, 0x3A)
        rows = [struct.unpack_from("<II16xQQI", data, table + index * entry_size) for index in range(count)]
        self.sections = [Section(self._string(rows[titles][2] + title), *rest) for title, *rest in rows]

    def content(self, name: str) -> bytes:
        return b"".join(self._data[s.offset : s.offset + s.size] for s in self.sections if s.name == name)

    def symbols(self) -> list[Symbol]:
        return [
            Symbol(
                self._string(self.sections[table.link].offset + name), section, info & 0xF == _SECTION_SYMBOL
            )
            for table in self.sections
            if table.kind == _SYMBOL_TABLE
            for name, info, section in struct.iter_unpack("<IBxH16x", self.content(table.name))
        ]

    def function_attribute(self, code: int) -> dict[str, int]:
        """By symbol, one of the attributes in `.nv.info` that pair a function with a number."""
        symbols = self.symbols()
        pairs = (struct.unpack("<II", value) for found, value in self._attributes() if found == code)
        return {symbols[index].name: number for index, number in pairs}

    def _attributes(self) -> Iterator[tuple[int, bytes]]:
        info, position = self.content(".nv.info"), 0
        while position < len(info):
            form, code, size = struct.unpack_from("<BBH", info, position)
            size *= form == _SIZED_ATTRIBUTE  # In the other forms, those two bytes are the value.
            yield code, info[position + 4 : position + 4 + size]
            position += 4 + size

    def _string(self, start: int) -> str:
        return self._data[start : self._data.index(b"\0", start)].decode(errors="replace")
