"""Divides a file's text at the declarations that clang found in it.

Clang leaves out what it cannot understand, such as a macro from a missing header, and an erroneous declaration's
extent may lack its first or last words. So each token is given to one stretch, which ends only where a declaration can.
"""

import bisect
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.common.text import decode_text

_COMMENT = r"//(?:\\\r?\n|[^\n])*+|/\*.*?(?:\*/|\Z)"
_LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})
      | (?P<directive>\#(?:{_COMMENT}|{_LITERAL}|\\\r?\n|[^\n])*+)
      | (?:u8|[uUL])?R"(?P<tag>[^\s()\\]{{0,16}})\(.*?\)(?P=tag)"
      | {_LITERAL} | [0-9](?:'?\w|\.)*+
      | (?P<name>[A-Za-z_]\w*+) | <<< | -> | [!-~]""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(NamedTuple):
    """A word, a sign, a comment or a whole preprocessor line."""

    kind: str | None
    text: str
    start: int
    end: int


def header_bytes(path: str) -> bytes:
    """Return the bytes in which a header's positions count. Clang cannot read UTF-16, so that is made UTF-8."""
    raw = Path(path).read_bytes()
    return decode_text(raw).encode() if b"\0" in raw else raw


def is_torch_header(name: str) -> bool:
    return name.startswith(("torch/", "ATen/", "c10/", "THC/"))


def tokenize(text: str) -> list[Token]:
    return [Token(match.lastgroup, match[0], *match.span()) for match in _TOKEN.finditer(text)]


def names_in(tokens: Sequence[Token]) -> set[str]:
    """Return the names that could refer to a declaration outside a class."""
    names = set()
    for before, token in zip(["", *(each.text for each in tokens)], tokens, strict=False):
        if token.kind == "directive":
            names |= names_in(tokenize(token.text.replace("#", " ")))
        elif token.kind == "name" and before not in (".", "->"):
            names.add(token.text)
    return names


class Spans:
    """Stretches of a file, merged where they overlap."""

    def __init__(self, spans: Collection[tuple[int, int]]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(spans):
            if self._ends and start < self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def end_around(self, position: int) -> int:
        """Return the end of the stretch that holds a position, or 0."""
        index = bisect.bisect_right(self._starts, position) - 1
        return self._ends[index] if index >= 0 and position < self._ends[index] else 0


def stretches(
    code: Sequence[Token], declarations: Spans, macro_uses: Spans, scopes: Spans
) -> Iterator[list[Token]]:
    """Yield the tokens of each declaration. `scopes` are the openings and ends of namespaces."""
    stretch: list[Token] = []
    depth = 0
    for token, following in zip(code, [*(each.text for each in code[1:]), ""], strict=False):
        if scopes.end_around(token.start):
            is_end, depth = True, 0
        else:
            stretch.append(token)
            depth = max(0, depth + (token.text in ("{", "(")) - (token.text in ("}", ")")))
            declared_to = declarations.end_around(token.start)
            is_whole_macro = declared_to == token.end == macro_uses.end_around(token.start)
            is_closed = token.text == ";" or (
                (token.text == "}" or is_whole_macro) and following not in (";", ",", "{", "=")
            )
            is_end = is_closed and not depth and declared_to <= token.end
        if is_end and stretch:
            yield stretch
            stretch = []
    if stretch:
        yield stretch
