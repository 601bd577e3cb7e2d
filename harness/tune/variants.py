"""Reads a sweep such as `["TILE=8,16,32"]`, and writes the source of each combination."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.cexpr.expr import excerpt
from harness.compile.languages import language_of
from harness.launch.constants import Constants
from harness.launch.lexer import blanked, scan
from harness.model.errors import SourceError

MOST_CONSTANTS = 12
_EXAMPLE = 'as in ["TILE=8,16,32", "UNROLL=2,4"]'
_VALUE = re.compile(r"-?[\w.]{1,40}", re.ASCII)
_PYTHON_CONSTANT = re.compile(
    r"^(?:#define +|constexpr +\w+ +)?(?P<name>\w+)(?: *: *[\w.]+)?(?: *= *| +)(?:tl\.constexpr\()?"
    r"(?P<value>-?[0-9][\w.]*|True|False|true|false)[);]? *(?:(?:#|//).*)?$",
    re.ASCII | re.MULTILINE,
)


@dataclass(frozen=True)
class Variants:
    """A source and the values to try for its constants. Iterating gives every combination."""

    source: str
    choices: dict[str, tuple[str, ...]]
    spans: dict[str, tuple[int, int]]
    """Where each constant's value stands in the source."""

    @property
    def count(self) -> int:
        return math.prod(map(len, self.choices.values()))

    def __iter__(self) -> Iterator[dict[str, str]]:
        for values in itertools.product(*self.choices.values()):
            yield dict(zip(self.choices, values, strict=True))

    def source_with(self, values: Mapping[str, str]) -> str:
        """Return the source with these values in place of the constants' own."""
        source = self.source
        for name, (start, end) in sorted(self.spans.items(), key=lambda item: item[1], reverse=True):
            source = source[:start] + values[name] + source[end:]
        return source


def read_variants(source: str, sweeps: Sequence[str]) -> Variants:
    """Parse the sweeps and find their constants in the source.

    Raises `SourceError` for a bad sweep, before any combination is made.
    """
    if not 1 <= len(sweeps) <= MOST_CONSTANTS:
        raise SourceError(f"values must list 1 to {MOST_CONSTANTS} constants, {_EXAMPLE}.")
    choices: dict[str, tuple[str, ...]] = {}
    for sweep in sweeps:
        name, equals, rest = (part.strip() for part in sweep.partition("="))
        values = tuple(dict.fromkeys(value.strip() for value in rest.strip("[]{}").split(",")))
        if not (equals and name.isidentifier() and all(_VALUE.fullmatch(value) for value in values)):
            raise SourceError(
                f"Cannot read {excerpt(sweep)}. Give a name and plain numbers or words, {_EXAMPLE}."
            )
        if name in choices:
            raise SourceError(f"{excerpt(name)} is listed twice. Put all its values in one entry.")
        choices[name] = values
    if language_of(source) == "python":
        return Variants(source, choices, {name: _python_span(source, name) for name in choices})
    constants, code = Constants(scan(source).code), blanked(source)
    return Variants(source, choices, {name: _span(code, name, constants) for name in choices})


def _python_span(source: str, name: str) -> tuple[int, int]:
    """Return where the value of a Python file's top-level constant starts and ends."""
    found = list(_PYTHON_CONSTANT.finditer(source))
    own = [match for match in found if match["name"] == name]
    if len(own) != 1:
        names = ", ".join(dict.fromkeys(match["name"] for match in found))
        known = f"It has {names[:400]}." if names else "It has none."
        raise SourceError(
            f"The candidate has no constant {excerpt(name)} to sweep. {known} A constant is defined once, at the "
            "start of a line, as `BLOCK = 128`, or in a string of CUDA as `#define N 16` or `constexpr int N = 16;`."
        )
    return own[0].span("value")


def _span(code: str, name: str, constants: Constants) -> tuple[int, int]:
    """Return where a constant's value starts and ends in the code."""
    lines = constants.plain_lines()
    if name not in lines:
        known = f"It has {', '.join(lines)[:400]}." if lines else "It has none."
        raise SourceError(
            f"The candidate has no constant {excerpt(name)} to sweep. {known} A constant is defined once at file "
            "scope, outside any #if, as `#define N 16` or `constexpr int N = 16;`."
        )
    start = sum(len(line) + 1 for line in code.split("\n")[: lines[name] - 1])
    macro = re.compile(rf"[ \t]*#[ \t]*define[ \t]+{name}[ \t]+(\S(?:[^\n\\]*[^\s\\])?)[ \t]*$", re.MULTILINE)
    variable = re.compile(rf"\b{name}\s*[={{]\s*((?:[^,;(){{}}\s]|\([^;()]*\)|\s+(?=[^\s,;}}]))+)\s*[,;}}]")
    is_macro = code[start:].lstrip(" \t").startswith("#")
    match = macro.match(code, start) if is_macro else variable.search(code, start, code.find(";", start) + 1)
    if match is None:
        raise SourceError(f"Cannot sweep {name} (line {lines[name]}). Give it a plain value, on one line.")
    return match.span(1)
