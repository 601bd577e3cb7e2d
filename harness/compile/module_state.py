"""Whether a module has memory in which a kernel could keep something between launches."""

import re
from collections import Counter

from harness.compile.cubin import Cubin
from harness.launch.ptx_entries import without_comments

_STATE_SECTIONS = (".nv.global", ".nv.constant3")
_DECLARATION = re.compile(r"^\.(?:global|const) \.align [0-9]+ \.\w+ ([\w$]+)[\[ ;]", re.MULTILINE)


def has_globals(cubin: bytes, ptx: str) -> bool:
    """Return whether the module has variables that its code uses.

    One that the PTX declares and never mentions again does not count: NVRTC leaves such a variable for every
    `constexpr` at file scope. String literals and constant tables that are used do count, since a cast is all
    that a kernel needs to keep a memo in one.
    """
    variables = _variables(cubin)
    if not variables:
        return False
    text = without_comments(ptx)
    mentions = Counter(re.findall(r"[\w$]+", text))
    return not variables <= {name for name in _DECLARATION.findall(text) if mentions[name] == 1}


def variable_bytes(cubin: bytes) -> int:
    """Return the size of the module's variables in global memory."""
    return sum(each["sh_size"] for each in Cubin(cubin).sections if each.name.startswith(".nv.global"))


def _variables(cubin: bytes) -> set[str]:
    """Return the symbols in the ELF sections that hold variables, and "" if such a section has none."""
    elf = Cubin(cubin)
    names: dict[int, set[str]] = {
        index: set()
        for index, section in enumerate(elf.sections)
        if section["sh_size"] and section.name.startswith(_STATE_SECTIONS)
    }
    for symbol in elf.symbols():
        if symbol["st_shndx"] in names and symbol["st_info"]["type"] != "STT_SECTION":
            names[symbol["st_shndx"]].add(symbol.name)
    return {name for found in names.values() for name in found or {""}}
