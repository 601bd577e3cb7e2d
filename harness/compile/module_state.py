"""Whether a module has memory in which a kernel could keep something between launches."""

import re
import struct
from collections import Counter

from harness.compile.ptx import without_comments

_STATE_SECTIONS = (b".nv.global", b".nv.constant3")
_SYMBOL_TABLE, _SECTION_SYMBOL = 2, 3
_DECLARATION = re.compile(r"^\.(?:global|const) \.align [0-9]+ \.\w+ ([\w$]+)[\[ ;]", re.MULTILINE)


def has_globals(cubin: bytes, ptx: str) -> bool:
    """True unless each of the cubin's variables is one that the PTX declares and never mentions again.

    NVRTC leaves such a variable for every `constexpr` at file scope. String literals and constant tables
    that are used do count: a cast is all that a kernel needs to keep a memo in one.
    """
    variables = _variables(cubin)
    if not variables:
        return False
    text = without_comments(ptx)
    mentions = Counter(re.findall(r"[\w$]+", text))
    return not variables <= {name for name in _DECLARATION.findall(text) if mentions[name] == 1}


def _variables(cubin: bytes) -> set[str]:
    """The symbols in the ELF sections that hold variables, and an empty name if such a section has none."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, count, titles = struct.unpack_from("<HHH", cubin, 0x3A)
    sections = [struct.unpack_from("<II16xQQI", cubin, table + index * entry_size) for index in range(count)]

    def string(section: int, offset: int) -> bytes:
        start = sections[section][2] + offset
        return cubin[start : cubin.index(b"\0", start)]

    names: dict[int, set[str]] = {
        index: set()
        for index, (title, _, _, size, _) in enumerate(sections)
        if size and string(titles, title).startswith(_STATE_SECTIONS)
    }
    for _, kind, offset, size, strings in sections:
        if kind == _SYMBOL_TABLE:
            for name, info, section in struct.iter_unpack("<IBxH16x", cubin[offset : offset + size]):
                if section in names and info & 0xF != _SECTION_SYMBOL:
                    names[section].add(string(strings, name).decode(errors="replace"))
    return {name for found in names.values() for name in found or {""}}
