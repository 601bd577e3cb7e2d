"""Reads the kernel signature that names a task's buffers and scalars."""

from __future__ import annotations

import re
from dataclasses import dataclass

from harness.cexpr.expr import element_type_of
from harness.model.errors import TaskError
from harness.task.table import show

MAX_SIGNATURE_CHARS = 1 << 17
MAX_PARAMETERS = 1024 + 64
"""Room for 1,024 tensors, and for scalars beside them."""

_EXAMPLE = "as in __global__ void scale(const float* x, float* y, int n)"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TOKEN = re.compile(r'"[^"]*"|(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*|\d\w*|\S', re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ATTRIBUTES = {"__launch_bounds__", "__maxnreg__", "__cluster_dims__", "__attribute__"}
_SPECIFIERS = {"extern", '"C"', "__global__", "static", "inline", "void"}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"}
_TYPE_WORDS = {"signed", "unsigned", "char", "short", "int", "long", "float", "double", "bool", "void"}


@dataclass(frozen=True)
class Parameter:
    """One scalar or pointer of a task's signature."""

    name: str
    dtype: str
    is_pointer: bool
    is_const: bool
    """Whether a pointer's elements are const."""


@dataclass(frozen=True)
class Signature:
    """A task's parsed kernel signature."""

    kernel_name: str
    parameters: tuple[Parameter, ...]

    @property
    def pointers(self) -> dict[str, Parameter]:
        return {each.name: each for each in self.parameters if each.is_pointer}

    @property
    def scalars(self) -> dict[str, Parameter]:
        return {each.name: each for each in self.parameters if not each.is_pointer}


def parse_signature(text: str) -> Signature:
    """Parse a `__global__` declaration whose parameters are plain scalars and pointers."""
    if len(text) > MAX_SIGNATURE_CHARS:
        raise TaskError(f"is {len(text)} characters long, and the limit is {MAX_SIGNATURE_CHARS}.")
    tokens = _without_attributes(_TOKEN.findall(_COMMENT.sub(" ", text)))
    if "template" in tokens:
        raise TaskError("cannot be a template. Write it with the types that this task uses.")
    if "(" not in tokens or ")" not in tokens[tokens.index("(") :]:
        raise TaskError(f"needs a name and parameters in parentheses, {_EXAMPLE}.")
    start, end = tokens.index("("), len(tokens) - 1 - tokens[::-1].index(")")
    if tokens[end + 1 :] not in ([], [";"], ["{"], ["{", "}"]):
        raise TaskError(f"has {show(' '.join(tokens[end + 1 :]))} after its parameters. Remove that.")
    name = _kernel_name(tokens[:start])
    if tokens[start + 1 : end] in ([], ["void"]):
        raise TaskError(f"has no parameters. Name the buffers and scalars, {_EXAMPLE}.")

    groups: list[list[str]] = [[]]
    for token in tokens[start + 1 : end]:
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(token)
    if len(groups) > MAX_PARAMETERS:
        raise TaskError(f"has {len(groups)} parameters, and the limit is {MAX_PARAMETERS}.")
    parameters = tuple(_parameter(group, number) for number, group in enumerate(groups, 1))
    names = [parameter.name for parameter in parameters]
    if twice := [each for each in names if names.count(each) > 1]:
        raise TaskError(f"has two parameters named {show(twice[0])}. Rename one.")
    return Signature(name, parameters)


def _without_attributes(tokens: list[str]) -> list[str]:
    kept: list[str] = []
    depth = 0
    for token in tokens:
        if depth:
            depth += (token == "(") - (token == ")")
        elif token == "(" and kept and kept[-1] in _ATTRIBUTES:
            kept.pop()
            depth = 1
        else:
            kept.append(token)
    return kept


def _kernel_name(head: list[str]) -> str:
    if not head or not _NAME.fullmatch(head[-1]) or head[-1] in _SPECIFIERS:
        raise TaskError(f"needs the kernel's name before its parameters, {_EXAMPLE}.")
    if odd := [token for token in head[:-1] if token not in _SPECIFIERS]:
        raise TaskError(f"has {show(odd[0])} before the kernel's name. A kernel returns void, {_EXAMPLE}.")
    return head[-1]


def _parameter(tokens: list[str], number: int) -> Parameter:
    if not tokens:
        raise TaskError(f"parameter {number} is empty. Remove the extra comma.")
    label = f"parameter {number} ({show(' '.join(tokens))})"
    if tokens[-2:] == ["[", "]"] and len(tokens) > 3:
        tokens = [*tokens[:-3], "*", tokens[-3]]
    *declared, name = tokens
    if {"&", "=", "[", "(", "<"} & set(tokens) or tokens.count("*") > 1:
        raise TaskError(f"{label} must be a plain scalar or pointer, such as `int n` or `const float* x`.")
    star = declared.index("*") if "*" in declared else len(declared)
    words = [word for word in declared[:star] if word not in _QUALIFIERS]
    if not words or not _NAME.fullmatch(name) or name in _TYPE_WORDS | _QUALIFIERS:
        raise TaskError(f"{label} needs a type and then a name, such as `int n` or `const float* x`.")
    if any(word not in _QUALIFIERS for word in declared[star + 1 :]):
        raise TaskError(f"{label} has more than one name. Is a comma missing?")
    dtype = element_type_of(" ".join(words))
    if dtype is None:
        raise TaskError(
            f"{label} has the unknown type {show(' '.join(words))}. Use a built-in or <cstdint> type, "
            "__half, __nv_bfloat16, __nv_fp8_e4m3 or __nv_fp8_e5m2. "
            "A candidate may still read the buffer as vectors or structs."
        )
    return Parameter(name, dtype, is_pointer="*" in declared, is_const="const" in declared[:star])
