"""Reads a launch's pointer arguments: a buffer or a workspace, with casts and offsets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.cexpr.c_types import QUALIFIERS, size_of
from harness.cexpr.expr import MAX_TOKENS, Expression, ExpressionError, parse_expression
from harness.launch.brackets import closing, unwrap
from harness.model.errors import LaunchRuleError
from harness.task.declarations import CType

_C_CAST = re.compile(r"\( (?P<type>[\w :<>,]+) \*[\w ]*\) ")
_CPP_CAST = re.compile(r"(?:reinterpret|static|const)_cast < (?P<type>[\w :<>,]+) \*[\w ]*> (?=\()")
_MAX_DEPTH = 12


@dataclass(frozen=True)
class PointerForm:
    """An argument read as a pointer. Whether it is one depends on what `base` names."""

    base: str
    cast_to: str | None = None
    """The pointee of its outermost cast, less qualifiers."""
    offsets: tuple[tuple[str, str | None], ...] = ()
    """Each sum that is added, and the type that it counts: that of a cast, or None for the base's own."""
    is_certain: bool = False
    """Whether it has a cast or an `&`, so that it cannot be a number."""

    def byte_offset(self, own_size: int, types: Mapping[str, CType]) -> Expression:
        """Return the whole offset in bytes. `own_size` is that of what the base points to, or 0 for void."""
        terms = []
        for text, counted in self.offsets:
            size = (
                own_size if counted is None else types[counted].size if counted in types else size_of(counted)
            )
            if not size:
                raise LaunchRuleError(
                    f"the size of {f'`{counted}`' if counted else f'what `{self.base}` points to'} is not known "
                    f"here. Cast it first, as in `(float*){self.base} + n`, or `(char*){self.base} + bytes`."
                )
            terms.append(f"({text}) * {size}LL")
        return parse_expression(" + ".join(terms) or "0")


def read_pointer(tokens: list[str], depth: int = 0) -> PointerForm | None:
    """Read forms such as `x`, `(const float4*)(x + n) + 1` and `&x[n]`. Return None for any other."""
    tokens = unwrap(tokens) if len(tokens) <= MAX_TOKENS else []
    level = 0
    for index, token in enumerate(tokens):
        level += (token in ("(", "[")) - (token in (")", "]"))
        if token in ("+", "-") and level == 0:
            return _moved(_operand(tokens[:index], depth), ["0LL", *tokens[index:]], is_sum=True)
    return _operand(tokens, depth)


def _operand(tokens: list[str], depth: int) -> PointerForm | None:
    if not tokens or depth > _MAX_DEPTH:
        return None
    text = " ".join(tokens)
    if cast := _C_CAST.match(text) or _CPP_CAST.match(text):
        inner = _operand(text[cast.end() :].split(), depth + 1)
        pointee = " ".join(word for word in cast["type"].split() if word not in QUALIFIERS)
        return inner and replace(inner, cast_to=pointee, is_certain=True)
    if closing(tokens) == len(tokens) - 1:
        return read_pointer(tokens[1:-1], depth + 1)
    if tokens[0] == "&" and tokens[-1] == "]":
        ends = (n for n in range(len(tokens)) if closing(tokens[n:], ("[", "]")) == len(tokens) - n - 1)
        start = next(ends, 0)
        return _moved(_operand(tokens[1:start], depth + 1), tokens[start + 1 : -1], is_sum=False)
    try:
        root = parse_expression(text).root
    except ExpressionError:
        return None
    return PointerForm(root.text) if root.kind == "name" else PointerForm("0") if text == "0" else None


def _moved(pointer: PointerForm | None, tokens: list[str], *, is_sum: bool) -> PointerForm | None:
    if pointer is None:
        return None
    offset = parse_expression(" ".join(tokens))
    if is_sum and offset.root.text not in ("+", "-"):  # As in `x + n > 0`, which is no pointer.
        return None
    offsets = (*pointer.offsets, (offset.text, pointer.cast_to))
    return replace(pointer, offsets=offsets, is_certain=pointer.is_certain or not is_sum)
