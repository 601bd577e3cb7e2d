"""Converts a launch's arguments to its kernel's parameter types as C++ would, or refuses them."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from harness.cexpr.c_numbers import integer_range
from harness.cexpr.c_types import C_TYPES, VECTOR_BYTES, element_type_of
from harness.cexpr.expr import Expression, parse_expression
from harness.launch.pointers import PointerForm
from harness.launch.rule import LaunchArgument
from harness.model.artifact import VOID, KernelParameter
from harness.model.buffers import Scalars
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import LaunchRuleError, TaskError
from harness.model.plan import TENSOR_MAP_BYTES, Pointer, StructValue
from harness.task.signature import Parameter, Signature, members_of

NULL_NAMES = ("nullptr", "NULL")
NO_SIGNATURE = Signature("", ())
"""Serves for a task that has only numbers and pointers to them."""

_PACKING = {"float16": "<e", "float32": "<f", "float64": "<d"}


@dataclass(frozen=True)
class Address:
    """A place in a buffer or a workspace."""

    name: str
    offset: Expression | None = None
    """In bytes."""


@dataclass(frozen=True)
class Scalar:
    """A number, and the type to convert it to. A null pointer is one too."""

    expression: Expression
    dtype: str


@dataclass(frozen=True)
class Aggregate:
    """A struct or a vector, passed by value."""

    size: int
    members: tuple[tuple[int, Address | Scalar], ...]
    """Each one's offset and value."""


def resolve_argument(
    argument: LaunchArgument, parameter: KernelParameter, pointees: Mapping[str, str], signature: Signature
) -> Address | Scalar | Aggregate:
    """Say what an argument means in any case, or raise `LaunchRuleError` if its parameter cannot take it.

    `pointees` has the element type of each buffer, and `VOID` for each workspace.
    """
    name = argument.expression.text
    if argument.struct or (name in signature.structs and not argument.cast_to):
        return _aggregate(argument, parameter, pointees, signature)
    if parameter.size == TENSOR_MAP_BYTES:
        raise LaunchRuleError(
            "only a tensor map fits this parameter. Declare one with @tensor_map, and pass its name."
        )
    return _plain(argument, parameter, pointees, signature)


def convert_argument(
    argument: LaunchArgument,
    parameter: KernelParameter,
    scalars: Scalars,
    pointees: Mapping[str, str],
    signature: Signature = NO_SIGNATURE,
) -> Pointer | StructValue | bytes:
    """Work an argument out for one case, or raise `LaunchRuleError`."""
    resolved = resolve_argument(argument, parameter, pointees, signature)
    if not isinstance(resolved, Aggregate):
        return _evaluated(resolved, scalars)
    data, pointers = bytearray(resolved.size), {}
    for offset, member in resolved.members:
        if isinstance(value := _evaluated(member, scalars), Pointer):
            pointers[offset] = value
        else:
            data[offset : offset + len(value)] = value
    return StructValue(data=bytes(data), pointers=pointers) if pointers else bytes(data)


def _evaluated(value: Address | Scalar, scalars: Scalars) -> Pointer | bytes:
    if isinstance(value, Scalar):
        return scalar_bytes(value.expression.evaluate(scalars), value.dtype)
    offset = value.offset.evaluate(scalars) if value.offset else 0
    if isinstance(offset, float):
        raise LaunchRuleError("a pointer's offset must be an integer. Use ceil_div, or cast with (int).")
    return Pointer(name=value.name, offset=offset)


def _plain(
    argument: LaunchArgument, parameter: KernelParameter, pointees: Mapping[str, str], signature: Signature
) -> Address | Scalar:
    form = argument.pointer
    is_null = (
        form and not form.offsets and (form.base in NULL_NAMES or (form.base == "0" and parameter.is_pointer))
    )
    if form and (is_null or form.base in pointees):
        if not parameter.is_pointer:
            raise LaunchRuleError("it is a pointer but the parameter is not. Check the arguments' order.")
        types, size = _pointee(pointees.get(form.base, VOID), signature.pointers.get(form.base))
        _check_pointee(form, parameter, types)
        if is_null:
            return Scalar(parse_expression("0"), "uint64")
        return Address(form.base, form.byte_offset(size, signature.types) if form.offsets else None)
    if used := sorted(argument.expression.names & pointees.keys()):
        raise LaunchRuleError(
            f"a pointer can only be cast and moved. Put it first, as in `{used[0]} + n` or `&{used[0]}[n]`."
        )
    if parameter.is_pointer or (form and form.is_certain):
        raise LaunchRuleError(f"a pointer is needed here. Pass one of {', '.join([*pointees, 'nullptr'])}.")
    if parameter.dtype is None or parameter.dtype.startswith("float8"):
        structs = "".join(f"`{name}`, " for name in signature.structs)
        raise LaunchRuleError(
            "a number does not convert to the parameter's type, a struct, vector or 8-bit float. "
            f"Pass {structs}a vector such as `make_int2(a, b)`, or plain numbers to build the value from."
        )
    return Scalar(argument.expression, parameter.dtype)


def _aggregate(
    argument: LaunchArgument, parameter: KernelParameter, pointees: Mapping[str, str], signature: Signature
) -> Aggregate:
    name = argument.struct or argument.expression.text
    ctype = signature.types.get(name) if argument.struct else signature.structs[name]
    if not (ctype and ctype.members):
        raise LaunchRuleError(
            f"`{name}` is neither a vector nor a struct of the task's signature. Pass its members one by one."
        )
    if parameter.is_pointer or parameter.dtype is not None:
        raise LaunchRuleError("it is a struct but the parameter is not. Check the arguments' order.")
    if parameter.size != ctype.size:
        raise LaunchRuleError(
            f"{ctype.name} has {ctype.size} bytes in the task's signature, but the parameter has {parameter.size}. "
            "Define the struct as the signature does, or pass its members one by one."
        )
    try:
        members = members_of(ctype, name)
    except TaskError as error:
        raise LaunchRuleError(f"{ctype.name} {error}") from None
    given = argument.members if argument.struct else [_named(member.name) for member in members]
    if len(given) != len(members):
        raise LaunchRuleError(f"{ctype.name} takes {len(members)} values, not {len(given)}. Give every one.")
    resolved = []
    for member, value in zip(members, given, strict=True):
        dtype = _pointee(member.dtype, member)[0][0] if member.is_pointer else member.dtype
        slot = KernelParameter(dtype=dtype, is_pointer=member.is_pointer)
        resolved.append((member.offset, _plain(value, slot, pointees, signature)))
    return Aggregate(ctype.size, tuple(resolved))


def _named(name: str) -> LaunchArgument:
    return LaunchArgument(parse_expression(name), text=name, pointer=PointerForm(name))


def _pointee(dtype: str, own: Parameter | None) -> tuple[list[str | None], int]:
    """Return the types that a buffer passes as with no cast, the declared one first, and that one's size.

    None stands for any vector or struct.
    """
    types: list[str | None] = [None, dtype] if own and own.item else [dtype]
    if own and own.declared:
        return [own.declared.dtype if own.declared.size else VOID, *types], own.declared.size
    return types, own.item.size if own and own.item else 0 if dtype == VOID else ELEMENT_TYPES[dtype].size


def check_takes_tensor_map(argument: LaunchArgument, parameter: KernelParameter) -> None:
    """Raise `LaunchRuleError` unless the parameter takes a tensor map by value, with no cast."""
    if (argument.pointer and argument.pointer.is_certain) or parameter.size != TENSOR_MAP_BYTES:
        raise LaunchRuleError("a tensor map goes by value. Declare it `const __grid_constant__ CUtensorMap`.")


def _check_pointee(form: PointerForm, parameter: KernelParameter, types: list[str | None]) -> None:
    if form.cast_to:
        types = [element_type_of(form.cast_to)]
        if types == [None] and form.cast_to not in VECTOR_BYTES:
            return  # A type of the file's own: the cast shows that its author means it.
    if VOID not in (*types, parameter.dtype) and parameter.dtype not in types:
        wanted = _spelling(parameter.dtype)
        cast = f"({wanted if parameter.dtype else 'float4'}*){form.base}"
        raise LaunchRuleError(
            f"it points to {_spelling(types[0])} but the parameter points to {wanted}. "
            f"Change the parameter's type, or write a cast such as `{cast}`."
        )


def _spelling(dtype: str | None) -> str:
    return next((name for name, element in C_TYPES.items() if element == dtype), "a vector or struct")


def scalar_bytes(value: int | float, dtype: str) -> bytes:
    """Encode a number as a parameter of this type. Raises `LaunchRuleError` if it is out of range."""
    if dtype == "bool":
        return bytes([value != 0])
    try:
        if dtype == "bfloat16":
            return struct.pack("<f", _round_to_bits(value, 8, smallest_exponent=-133))[2:]
        if dtype == "float32":
            return struct.pack("<f", _round_to_bits(value, 24, smallest_exponent=-149))
        if dtype in _PACKING:
            return struct.pack(_PACKING[dtype], float(value))
        if math.isfinite(value) and int(value) in integer_range(dtype):
            return int(value).to_bytes(ELEMENT_TYPES[dtype].size, "little", signed=dtype.startswith("int"))
    except OverflowError:
        pass
    raise LaunchRuleError(
        f"{value} is out of range for the parameter's type, {_spelling(dtype)}. Use a type that holds it."
    )


def _round_to_bits(value: int | float, bits: int, smallest_exponent: int) -> float:
    """Round to `bits` significant bits, ties to even, in one step: a wider float would round twice."""
    if value == 0 or not math.isfinite(value):
        return float(value)
    unit = Fraction(2) ** max(math.frexp(value)[1] - bits, smallest_exponent)
    return math.copysign(round(Fraction(value) / unit) * unit, value)
