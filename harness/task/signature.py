"""Reads the kernel signature that names a task's buffers and scalars."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from harness.model.errors import TaskError
from harness.model.items import Item, ItemMember
from harness.task.declarations import (
    BUILT_IN_STRUCTS,
    NAME,
    VOID,
    CType,
    Declaration,
    Scope,
    split_at,
    tokens_of,
)
from harness.task.table import show

MAX_SIGNATURE_CHARS = 1 << 17
MAX_PARAMETERS = 1024 + 64
"""Room for 1,024 tensors, and for scalars beside them."""
MAX_MEMBERS = 256
"""The most numbers and pointers in one struct. In a buffer's struct, an array of numbers counts as one."""

_EXAMPLE = "as in __global__ void scale(const float* x, float* y, int n)"
_SPECIFIERS = {"extern", '"C"', "__global__", "static", "inline", "void"}


@dataclass(frozen=True)
class Parameter:
    """One scalar or pointer of a task's signature. It may be a member of a struct that is passed by value."""

    name: str
    dtype: str
    """For a pointer to items, the type of their lanes."""
    is_pointer: bool
    is_const: bool
    """Whether a pointer's elements are const."""
    item: Item | None = None
    """What it points to, if that is a vector, a complex number or a struct."""
    declared: CType | None = None
    """What it is declared to point to, if a `@type` comment states something else."""
    owner: str | None = None
    """The struct parameter of which it is a member."""
    offset: int = 0
    """Its place in that struct."""


@dataclass(frozen=True)
class Signature:
    """A task's parsed kernel signature."""

    kernel_name: str
    parameters: tuple[Parameter, ...]
    """Every scalar and pointer. A struct `p` is here as its members, such as `p_rows`."""
    structs: Mapping[str, CType] = field(default_factory=dict)
    """The type of each parameter that is a struct or a vector, passed by value."""
    types: Mapping[str, CType] = field(default_factory=lambda: BUILT_IN_STRUCTS, compare=False, repr=False)
    """The types that it may name, other than plain numbers."""

    @property
    def pointers(self) -> dict[str, Parameter]:
        return {each.name: each for each in self.parameters if each.is_pointer}

    @property
    def scalars(self) -> dict[str, Parameter]:
        return {each.name: each for each in self.parameters if not each.is_pointer}

    @property
    def argument_names(self) -> list[str]:
        """The parameters' names as they are declared, with each struct whole."""
        return list(dict.fromkeys(each.owner or each.name for each in self.parameters))

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing but numbers, and pointers to them."""
        return not any(each.item or each.declared or each.owner for each in self.parameters)


@lru_cache(maxsize=64)
def parse_signature(text: str) -> Signature:
    """Parse a `__global__` declaration, and the structs and typedefs before it."""
    if len(text) > MAX_SIGNATURE_CHARS:
        raise TaskError(f"is {len(text)} characters long, and the limit is {MAX_SIGNATURE_CHARS}.")
    tokens, scope = tokens_of(text), Scope()
    if "template" in tokens:
        raise TaskError("cannot be a template. Write it with the types that this task uses.")
    while tokens[:1] in (["struct"], ["typedef"], ["using"], ["enum"], ["union"], ["class"]):
        statement = split_at(";", tokens)[0]
        tokens = tokens[len(statement) + 1 :]
        try:
            scope.define(statement)
        except TaskError as error:
            raise TaskError(f"the definition {show(' '.join(statement))} {error}") from None
    if "(" not in tokens or ")" not in tokens[tokens.index("(") :]:
        raise TaskError(f"needs a name and parameters in parentheses, {_EXAMPLE}.")
    start, end = tokens.index("("), len(tokens) - 1 - tokens[::-1].index(")")
    if tokens[end + 1 :] not in ([], [";"], ["{"], ["{", "}"]):
        raise TaskError(f"has {show(' '.join(tokens[end + 1 :]))} after its parameters. Remove that.")
    name = _kernel_name([token for token in tokens[:start] if not token.startswith("@align")])
    if tokens[start + 1 : end] in ([], ["void"]):
        raise TaskError(f"has no parameters. Name the buffers and scalars, {_EXAMPLE}.")

    groups = split_at(",", tokens[start + 1 : end])
    if len(groups) > MAX_PARAMETERS:
        raise TaskError(f"has {len(groups)} parameters, and the limit is {MAX_PARAMETERS}.")
    parameters: list[Parameter] = []
    structs = {}
    for number, group in enumerate(groups, 1):
        if not group:
            raise TaskError(f"parameter {number} is empty. Remove the extra comma.")
        try:
            declared = _declared(group, scope)
            if declared.is_pointer or not declared.type.members:
                parameters.append(_parameter(declared))
            else:
                structs[declared.name] = declared.type
                parameters += members_of(declared.type, declared.name)
        except TaskError as error:
            raise TaskError(f"parameter {number} ({show(' '.join(group))}) {error}") from None
        if len(parameters) > MAX_PARAMETERS:
            raise TaskError(f"comes to over {MAX_PARAMETERS} buffers and scalars, which is the limit.")
    names = [*(parameter.name for parameter in parameters), *structs]
    if twice := [each for each in names if names.count(each) > 1]:
        raise TaskError(f"has two parameters named {show(twice[0])}. Rename one.")
    types = {key: each.type for key, each in scope.types.items() if not each.is_pointer and not each.shape}
    return Signature(name, tuple(parameters), structs, types)


def members_of(struct: CType, owner: str) -> list[Parameter]:
    """Return the scalars and pointers of a struct that is passed by value under this name."""
    leaves = _few(_leaves(Declaration(owner, struct), splits_arrays=True))
    return [replace(_parameter(leaf), owner=owner, offset=leaf.offset) for leaf in leaves]


def _kernel_name(head: list[str]) -> str:
    if not head or not NAME.fullmatch(head[-1]) or head[-1] in _SPECIFIERS:
        raise TaskError(f"needs the kernel's name before its parameters, {_EXAMPLE}.")
    if odd := [token for token in head[:-1] if token not in _SPECIFIERS]:
        raise TaskError(f"has {show(odd[0])} before the kernel's name. A kernel returns void, {_EXAMPLE}.")
    return head[-1]


def _declared(tokens: list[str], scope: Scope) -> Declaration:
    if tokens[-2:] == ["[", "]"] and len(tokens) > 3:
        tokens = [*tokens[:-3], "*", tokens[-3]]
    if tokens[-2:-1] == ["&"] and "const" in tokens and "*" not in tokens:  # As host code takes a struct.
        tokens = [*tokens[:-2], tokens[-1]]
    declared, *others = scope.declarations(tokens)
    if declared.shape or others:
        raise TaskError("must be a plain scalar or pointer, such as `int n` or `const float* x`.")
    return declared


def _parameter(declared: Declaration) -> Parameter:
    real = declared.stated or declared.type
    if real is VOID and declared.is_pointer:
        raise TaskError(
            f"does not say what {declared.name} points to. State that after its name, as in "
            f"`/* @type float */`, or give init --type {declared.name}=float."
        )
    item = _item(real) if real.members else None
    if not (dtype := item.dtype if item else real.dtype):
        raise TaskError("cannot be void.")
    restated = declared.type if declared.stated else None
    return Parameter(declared.name, dtype, declared.is_pointer, declared.is_const, item, restated)


def _item(struct: CType) -> Item:
    members = []
    for leaf in _few(leaf for each in struct.members for leaf in _leaves(each, splits_arrays=False)):
        if leaf.is_pointer or not leaf.type.dtype:
            raise TaskError(
                f"points to {struct.name}, which holds the pointer {leaf.name}. A buffer cannot hold addresses: "
                "pass the struct by value, or keep an index in it."
            )
        members.append(
            ItemMember(name=leaf.name, dtype=leaf.type.dtype, offset=leaf.offset, shape=leaf.shape)
        )
    if len({member.name for member in members}) < len(members):
        raise TaskError(f"points to {struct.name}, in which two members have one name. Rename one.")
    return Item(name=struct.name, size=struct.size, members=tuple(members), is_complex=struct.is_complex)


def _leaves(declared: Declaration, *, splits_arrays: bool) -> Iterator[Declaration]:
    """Yield the numbers and pointers in a declaration, each named by its path and with its whole offset."""
    is_leaf = declared.is_pointer or not declared.type.members
    if declared.shape and (splits_arrays or not is_leaf):
        for number, index in enumerate(itertools.product(*map(range, declared.shape))):
            name, offset = (
                "_".join([declared.name, *map(str, index)]),
                declared.offset + number * declared.stride,
            )
            yield from _leaves(
                replace(declared, name=name, offset=offset, shape=()), splits_arrays=splits_arrays
            )
    elif is_leaf:
        yield declared
    else:
        for member in declared.type.members:
            inner = replace(
                member, name=f"{declared.name}_{member.name}", offset=declared.offset + member.offset
            )
            yield from _leaves(inner, splits_arrays=splits_arrays)


def _few(leaves: Iterator[Declaration]) -> list[Declaration]:
    found = list(itertools.islice(leaves, MAX_MEMBERS + 1))
    if len(found) > MAX_MEMBERS:
        raise TaskError(f"has over {MAX_MEMBERS} members, which is the limit.")
    return found
