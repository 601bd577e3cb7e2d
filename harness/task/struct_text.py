"""Writes a struct for a signature, so that it has the layout that a compiler reported."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.task.declarations import PADDING


class Member(NamedTuple):
    """One member of a struct. `size` and `alignment` are those of one element, if it is an array."""

    c_type: str
    name: str
    offset: int
    size: int
    alignment: int
    dims: tuple[int, ...] = ()


def struct_definition(name: str, size: int, alignment: int, members: Sequence[Member]) -> str:
    """Return the definition, with padding and attributes only where C's own layout would be another."""
    is_packed = any(member.offset % member.alignment or member.alignment > alignment for member in members)
    lines, end = [], 0
    for member in members:
        natural = end if is_packed else end + -end % member.alignment
        if natural != member.offset:
            lines.append(f"uint8_t {PADDING}{end}[{member.offset - end}];")
        lines.append(f"{member.c_type} {member.name}{''.join(f'[{each}]' for each in member.dims)};")
        end = member.offset + member.size * math.prod(member.dims)
    if end + -end % alignment != size:
        lines.append(f"uint8_t {PADDING}{end}[{size - end}];")
    natural = 1 if is_packed else max(member.alignment for member in members)
    attributes = "__attribute__((packed)) " * is_packed + f"alignas({alignment}) " * (alignment != natural)
    return f"struct {attributes}{name} {{ {' '.join(lines)} }};"
