"""Reads the C declarations of a signature, and lays its structs out as nvcc does on 64-bit Linux."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.cexpr.c_types import element_type_of
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.task.numbers import evaluate
from harness.task.table import located, show

MAX_STRUCT_BYTES = 32_764
"""The most that a kernel's parameters may take together."""
MAX_NESTING = 16
PADDING = "_padding"
"""A member whose name starts thus only takes up room."""
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_COMMENT = re.compile(r"//[^\n]*|/\*(?:\s*@type\s([^*]*)|.*?)\*/", re.DOTALL)
_TOKEN = re.compile(r'"[^"]*"|@?(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*|\d\w*|\S', re.ASCII)
_AS_ONE_TOKEN = (
    (r"(?:::)?\b(?:\w+::)*complex\s*<\s*float\s*>", " cuFloatComplex "),
    (r"(?:::)?\b(?:\w+::)*complex\s*<\s*double\s*>", " cuDoubleComplex "),
    (r"\b(?:alignas|__align__)\s*\(\s*(\d{1,4})\s*\)", r" @align\1 "),
    (r"\b__attribute__\s*\(\(\s*aligned\s*\(\s*(\d{1,4})\s*\)\s*\)\)", r" @align\1 "),
    (r"\b__attribute__\s*\(\(\s*packed\s*\)\)", " @packed "),
)
_ATTRIBUTES = {"__launch_bounds__", "__maxnreg__", "__cluster_dims__", "__attribute__"}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"}
_TYPE_WORDS = {"signed", "unsigned", "char", "short", "int", "long", "float", "double", "bool", "void"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class CType:
    """A number, a struct or void."""

    name: str
    size: int
    alignment: int
    dtype: str | None = None
    """A number's element type."""
    members: tuple[Declaration, ...] = ()
    is_complex: bool = False


VOID = CType("void", 0, 1)


@dataclass(frozen=True)
class Declaration:
    """A parameter, a struct's member or a typedef."""

    name: str
    type: CType
    """For a pointer, the type that it points to."""
    is_pointer: bool = False
    is_const: bool = False
    shape: tuple[int, ...] = ()
    stated: CType | None = None
    """What a `/* @type T */` comment says that the pointer really points to."""
    offset: int = 0

    @property
    def stride(self) -> int:
        """The size of the whole, or of one element if it is an array."""
        return 8 if self.is_pointer else self.type.size


def _number(name: str, dtype: str) -> CType:
    return CType(name, ELEMENT_TYPES[dtype].size, ELEMENT_TYPES[dtype].size, dtype)


def _vector(name: str, dtype: str, lanes: int, *, is_complex: bool = False) -> CType:
    lane = _number(dtype, dtype)
    members = tuple(Declaration(axis, lane, offset=n * lane.size) for n, axis in enumerate("xyzw"[:lanes]))
    alignment = lane.size if lanes == 3 else min(lanes * lane.size, 16)
    return CType(name, lanes * lane.size, alignment, None, members, is_complex)


def _built_in_structs() -> Iterator[CType]:
    integers = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"}
    lanes = integers | {f"u{name}": f"u{dtype}" for name, dtype in integers.items()}
    for name, dtype in (lanes | {"float": "float32", "double": "float64"}).items():
        yield from (_vector(f"{name}{count}", dtype, count) for count in (1, 2, 3, 4))
    yield _vector("dim3", "uint32", 3)
    yield from (_vector(name, "float16", 2) for name in ("half2", "__half2"))
    yield from (_vector(name, "bfloat16", 2) for name in ("nv_bfloat162", "__nv_bfloat162"))
    for name, dtype in (("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2")):
        yield from (_vector(f"__nv_fp8x{count}_{name}", dtype, count) for count in (2, 4))
    for name in ("cuComplex", "cuFloatComplex", "cufftComplex"):
        yield _vector(name, "float32", 2, is_complex=True)
    for name in ("cuDoubleComplex", "cufftDoubleComplex"):
        yield _vector(name, "float64", 2, is_complex=True)


BUILT_IN_STRUCTS = {each.name: each for each in _built_in_structs()}
"""CUDA's vector and complex types."""


def tokens_of(text: str) -> list[str]:
    """Split a signature into tokens, less its comments and the attributes that change no layout."""
    text = _COMMENT.sub(lambda match: f" @type({match[1]}) " if match[1] else " ", text)
    for pattern, token in _AS_ONE_TOKEN:
        text = re.sub(pattern, token, text)
    kept: list[str] = []
    depth = 0
    for token in _TOKEN.findall(text):
        if depth:
            depth += (token == "(") - (token == ")")
        elif token == "(" and kept and kept[-1] in _ATTRIBUTES:
            kept.pop()
            depth = 1
        else:
            kept.append(token)
    return kept


def split_at(separator: str, tokens: Sequence[str]) -> list[list[str]]:
    """Split tokens at the separators that are outside brackets."""
    groups: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token in _CLOSERS) - (token in _CLOSERS.values())
        if token == separator and depth == 0:
            groups.append([])
        else:
            groups[-1].append(token)
    return groups


def _closing(tokens: Sequence[str], start: int) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] in _CLOSERS) - (tokens[index] in _CLOSERS.values())
        if depth == 0:
            return index
    raise TaskError(f"has a `{tokens[start]}` that is never closed.")


def _alignments(tokens: Sequence[str]) -> list[int]:
    found = [int(match[1]) for token in tokens if (match := re.fullmatch(r"@align(\d{1,4})", token))]
    if odd := [each for each in found if each.bit_count() != 1]:
        raise TaskError(f"has the alignment {odd[0]}, which is not a power of two.")
    return found


class Scope:
    """The types that a signature has defined so far."""

    def __init__(self) -> None:
        self.types = {name: Declaration(name, each) for name, each in BUILT_IN_STRUCTS.items()}
        self._depth = 0

    def define(self, tokens: list[str]) -> None:
        """Read one statement before the kernel: a struct, a typedef or a `using`."""
        if tokens[0] == "using" and tokens[2:3] == ["="]:
            tokens = ["typedef", *tokens[3:], tokens[1]]
        if tokens[0] == "typedef":
            self.types |= {each.name: each for each in self.declarations(tokens[1:])}
        elif tokens[0] != "struct" or len(self._with_struct_named(tokens)) != 1:
            raise TaskError("must be a struct, a typedef or a `using`, as in `struct Size { int w, h; };`.")

    def declarations(self, tokens: list[str]) -> list[Declaration]:
        """Read a declaration of one or more names, such as `const float *a, b[4]`."""
        first, *others = split_at(",", self._with_struct_named(tokens))
        end = next((n for n, token in enumerate(first) if token in ("*", "[", "@type")), len(first))
        specifier = first[: end if first[end : end + 1] == ["*"] else end - 1]
        return [self._declaration(each) for each in (first, *([*specifier, *other] for other in others))]

    def _declaration(self, tokens: list[str]) -> Declaration:
        stated = None
        if "@type" in tokens:
            start = tokens.index("@type")
            end = _closing(tokens, start + 1) if tokens[start + 1 : start + 2] == ["("] else start
            stated = self._type(self._with_struct_named(tokens[start + 2 : end])).type
            tokens = tokens[:start] + tokens[end + 1 :]
        tokens = [token for token in tokens if not token.startswith(("@align", "@packed"))]
        shape: list[int] = []
        while "[" in tokens:
            start = tokens.index("[")
            end = _closing(tokens, start)
            shape.append(_array_size(tokens[start + 1 : end]))
            tokens = tokens[:start] + tokens[end + 1 :]
        if ":" in tokens:
            raise TaskError("is a bit-field. Declare the whole integer that holds it.")
        if {"&", "=", "(", "<"} & set(tokens) or tokens.count("*") > 1:
            raise TaskError("must be a plain scalar or pointer, such as `int n` or `const float* x`.")
        *declared, name = tokens or [""]
        star = declared.index("*") if "*" in declared else len(declared)
        has_type = any(word not in _QUALIFIERS for word in declared[:star])
        if not has_type or not NAME.fullmatch(name) or name in _TYPE_WORDS | _QUALIFIERS:
            raise TaskError("needs a type and then a name, such as `int n` or `const float* x`.")
        if any(word not in _QUALIFIERS for word in declared[star + 1 :]):
            raise TaskError("has more than one name. Is a comma missing?")
        base, has_star = self._type(declared[:star]), "*" in declared
        if has_star and (base.is_pointer or base.shape):
            raise TaskError("must be a plain scalar or pointer, and it points to a pointer or an array.")
        if stated and not (has_star or base.is_pointer):
            raise TaskError("has a @type comment, which is for a pointer. Put it before the comma.")
        return Declaration(
            name,
            base.type,
            is_pointer=has_star or base.is_pointer,
            is_const=base.is_const or ("const" in declared[:star] and not base.is_pointer),
            shape=(*shape, *base.shape),
            stated=stated or base.stated,
        )

    def _type(self, tokens: list[str]) -> Declaration:
        text = " ".join(word for word in tokens if word not in (*_QUALIFIERS, "struct"))
        if text in self.types:
            return self.types[text]
        if text == "void":
            return Declaration("", VOID)
        if dtype := element_type_of(text):
            return Declaration("", _number(text, dtype))
        raise TaskError(
            f"has the unknown type {show(text)}. Use a built-in or <cstdint> type, __half, __nv_bfloat16, "
            "__nv_fp8_e4m3, __nv_fp8_e5m2, a vector such as float4, or cuFloatComplex. Or define it before the "
            "kernel, as in `struct Block { __half scale; int8_t q[32]; };`."
        )

    def _with_struct_named(self, tokens: list[str]) -> list[str]:
        """Define the struct whose body is among the tokens, if there is one, and leave its name in its place."""
        if "{" not in tokens or "@type" in tokens[: tokens.index("{")]:
            return tokens
        opened = tokens.index("{")
        if "struct" not in tokens[:opened]:
            raise TaskError(
                "can define only a struct. Give an enum's integer type, or one member of a union."
            )
        start, closed = tokens.index("struct"), _closing(tokens, opened)
        end = next((n for n in range(closed + 1, len(tokens)) if tokens[n][0] != "@"), len(tokens))
        head = [*tokens[start + 1 : opened], *tokens[closed + 1 : end]]
        names = [token for token in head if token[0] != "@"]
        if len(names) > 1:
            raise TaskError("has a base class. Write its members first in the struct instead.")
        alias = tokens[end] if end < len(tokens) else "struct"
        key = names[0] if names else f"struct#{len(self.types)}"
        self.types[key] = Declaration(
            key, self._struct((*names, alias)[0], head, tokens[opened + 1 : closed])
        )
        return [*tokens[:start], key, *tokens[end:]]

    def _struct(self, name: str, head: list[str], body: list[str]) -> CType:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise TaskError(f"nests structs more than {MAX_NESTING} deep.")
        members, size, alignment = [], 0, max([1, *_alignments(head)])
        for statement in filter(None, split_at(";", body)):
            with located(f"its member {show(' '.join(statement))}"):
                statement = self._with_struct_named(statement)
                for member in self.declarations(statement):
                    if not member.stride:
                        raise TaskError("cannot be void.")
                    natural = 1 if "@packed" in head else 8 if member.is_pointer else member.type.alignment
                    own = max([natural, *_alignments(statement)])
                    members.append(replace(member, offset=size + -size % own))
                    size = members[-1].offset + member.stride * math.prod(member.shape)
                    alignment = max(alignment, own)
        self._depth -= 1
        kept = tuple(member for member in members if not member.name.startswith(PADDING))
        if not kept:
            raise TaskError("has no members.")
        if size > MAX_STRUCT_BYTES:
            raise TaskError(f"takes {size} bytes, and the limit is {MAX_STRUCT_BYTES}.")
        return CType(name, size + -size % alignment, alignment, None, kept)


def _array_size(tokens: list[str]) -> int:
    size = evaluate(" ".join(tokens), {})
    if not isinstance(size, int) or not 1 <= size <= MAX_STRUCT_BYTES:
        raise TaskError(f"has an array of {show(size)} elements. Give a whole number, 1 or more.")
    return size
