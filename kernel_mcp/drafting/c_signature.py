"""Writes a task's signature from the parameters of a parsed function."""

import re
from collections.abc import Collection, Mapping, Sequence

from harness.model.errors import TaskError
from harness.sources import C_TYPES, ParsedArgument, ParsedType, element_type_of
from harness.task.declarations import BUILT_IN_STRUCTS
from harness.task.struct_text import Member, struct_definition
from kernel_mcp.drafting.functions import Chosen
from kernel_mcp.drafting.meanings import spelled_out
from kernel_mcp.drafting.options import InitOptions, assignments, read_scalars, read_shapes
from kernel_mcp.drafting.stated_types import read_stated_types, with_stated_types

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_COMPLEX = re.compile(r"(?:\w+::)*complex<(float|double)>")
_NARROW = re.compile(r"c10::Narrow<(\w+)>")
_ACCESSOR = re.compile(r"at::GenericPackedTensorAccessor<(?P<element>[^,]+), (?P<rank>\d+)")
_NO_SCALARS = {"ceil_div", "min", "max", "sizeof", "sm_count"}


def is_stream(argument: ParsedArgument) -> bool:
    return argument.type.spelling == "CUstream_st*"


def passed(of: ParsedType) -> ParsedType:
    """Return a parameter's type as a task passes it.

    A reference to a struct or a constant is a value, and PyTorch's narrow floats are CUDA's. An accessor and
    a pointer to arrays point to their elements.
    """
    of = _by_value(of)
    if accessor := _ACCESSOR.match(of.spelling):
        return _pointer_to(ParsedType(kind="number", spelling=accessor["element"], is_const=of.is_const))
    if narrow := _NARROW.fullmatch(of.spelling):
        return of.model_copy(update={"spelling": narrow[1], "aliases": ()})
    if of.kind != "pointer" or not (target := of.target):
        return of
    while target.array and target.target:
        target = target.target.model_copy(
            update={"is_const": target.target.is_const or "const " in target.array}
        )
    return _pointer_to(target) if target is not of.target or _NARROW.fullmatch(target.spelling) else of


def _by_value(of: ParsedType) -> ParsedType:
    target = of.target if of.kind == "reference" else None
    return target if target and (target.is_const or target.kind == "struct") else of


def _pointer_to(element: ParsedType) -> ParsedType:
    element = passed(element)
    spelling = f"{'const ' * element.is_const}{element.spelling}*"
    return ParsedType(kind="pointer", spelling=spelling, target=element, size=8, alignment=8)


def as_argument(of: ParsedType, name: str) -> str:
    """Return the expression that gives a parameter of this type what the task passes as `name`."""
    if of.kind == "enum":
        return f"static_cast<{of.spelling}>({name})"
    if of.kind == "pointer" and of.target and of.target.array:
        return f"(__typeof__({of.target.array})*){name}"
    return f"({of.spelling}){name}" if of.kind == "pointer" and passed(of) != of else name


def needs_host_code(of: ParsedType) -> bool:
    """Return whether a launch rule cannot pass a parameter of this type."""
    return bool(_ACCESSOR.match(of.spelling) or (of.target and of.target.array))


def accessors(chosen: Chosen, binds: Collection[str], options: InitOptions) -> dict[str, str]:
    """Return the expression that makes each of PyTorch's accessors from its buffer and its shape."""
    made = {}
    for each in (each for each in chosen.arguments if each.name not in binds):
        if accessor := _ACCESSOR.match(spelling := _by_value(each.type).spelling):
            own = [entry for entry in options.shapes if entry.partition("=")[0].strip() == each.name]
            axes, rank = read_shapes(own, [each.name]).get(each.name, []), int(accessor["rank"])
            if len(axes) != rank:
                example = ",".join(["AXIS"] * rank)
                raise TaskError(
                    f"{each.name} is an accessor of rank {rank}. Give --shape {each.name}={example}."
                )
            made[each.name] = f"{spelling}({', '.join([each.name, *axes])})"
    return made


def settle_binds(chosen: Chosen, options: InitOptions) -> dict[str, str]:
    """Return what is passed for each parameter that is not the task's: by `--bind`, by default, or as the stream.

    `--bind` may also name a parameter that only a C++ reference has.
    """
    known = [each.name for each in chosen.arguments]
    known += [entry.partition("=")[0].strip() for entry in options.binds] if options.reference_name else []
    binds, named = assignments(options.binds, known, "a bound value", "block_size=256"), named_by(options)
    for each in (each for each in chosen.arguments if each.name not in binds):
        if is_stream(each):
            binds[each.name] = "cudaStream_t{}"
        elif each.default and each.name not in named:
            binds[each.name] = each.default
    return {
        name: spelled_out(value, {k: v for k, v in binds.items() if k != name})
        for name, value in binds.items()
    }


def named_by(options: InitOptions) -> set[str]:
    """Return the names in the options that describe the task's buffers and scalars."""
    entries = (
        *options.cases,
        *options.shapes,
        *options.values,
        *options.outputs,
        *options.inouts,
        *options.data,
    )
    return set(_WORD.findall(" ".join((*entries, *options.launch, *options.binds, *options.types))))


def extra_scalars(options: InitOptions, parameters: Collection[str]) -> dict[str, str]:
    """Return the C type of each scalar that is no parameter, but that a shape, a launch or a bound value needs."""
    shaped = [entry.partition("=")[0].strip() for entry in options.shapes]
    axes = [
        axis
        for shape in read_shapes(options.shapes, [n.replace(".", "_") for n in shaped]).values()
        for axis in shape
    ]
    in_shapes = re.findall(r"(?<![.\w])[A-Za-z_]\w*(?![.\w])", " ".join(axes))
    used = [*in_shapes, *_WORD.findall(" ".join((*options.launch, *options.binds)))]
    values: dict[str, int | float] = dict.fromkeys(in_shapes, 1) if options.data else {}
    for case in options.cases:
        values |= read_scalars(
            ",".join(p for p in case.split(",") if p.partition("=")[0].strip() in used), used
        )
    return {
        name: scalar_type(values[name])
        for name in used
        if name in values and name not in parameters and name not in _NO_SCALARS
    }


def scalar_type(value: int | float) -> str:
    if isinstance(value, bool):
        return "bool"
    return "float" if isinstance(value, float) else "int" if abs(value) < 2**31 else "int64_t"


def signature_text(
    chosen: Chosen, binds: Collection[str], options: InitOptions, known: Mapping[str, ParsedType | str]
) -> str:
    """Return the signature. `known` has the parsed types that `--type` names."""
    writer, parameters = _Writer(), []
    for each in chosen.arguments:
        if each.name not in binds:
            parameters.append(f"{writer.name(passed(each.type), each.name)} {each.name}")
    stated = [
        f"{name}={writer.name(real, name) if isinstance(real := known.get(text), ParsedType) else text}"
        for name, text in read_stated_types(options.types).items()
    ]
    if writer.problems:
        problems = "".join(f"\n  {problem}" for problem in writer.problems)
        raise TaskError(
            f"{chosen.name} has parameters that a task cannot supply:{problems}\n"
            "Give each a fixed argument, as in --bind NAME=nullptr, or choose another function."
        )
    names = {each.name for each in chosen.arguments}
    names |= {
        word for word in named_by(options) if word.startswith(tuple(f"{name}_" for name in writer.by_value))
    }
    parameters += [f"{c_type} {name}" for name, c_type in extra_scalars(options, names).items()]
    declaration = f"__global__ void {chosen.name}({', '.join(parameters)})"
    return with_stated_types("\n".join([*writer.definitions.values(), declaration]), stated)


class _Writer:
    """Names types as a signature does, and gathers the structs that those need."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.problems: list[str] = []
        self.by_value: list[str] = []
        """The parameters that are structs."""

    def name(self, of: ParsedType, owner: str, is_pointee: bool = False) -> str:
        of = passed(of) if _NARROW.fullmatch(of.spelling) else of
        if of.kind == "pointer" and of.target and not is_pointee:
            return f"{'const ' * of.target.is_const}{self.name(of.target, owner, True)}*"
        if of.kind == "enum" and of.target:
            return of.target.spelling
        if of.kind == "struct" and not is_pointee:
            self.by_value.append(owner)
        if built_in := _built_in(of):
            return built_in
        if of.kind == "struct" and of.members:
            return self._struct(of, owner)
        self.problems.append(f"{owner} {'points to' if is_pointee else 'is'} {of.spelling}")
        return "void"

    def _struct(self, of: ParsedType, owner: str) -> str:
        plain = "unnamed" if "(" in of.spelling else of.spelling
        name = "_".join(re.findall(r"\w+", plain))
        members = [
            Member(
                self.name(m.type, f"{owner}.{m.name}"),
                m.name,
                m.offset,
                m.type.size,
                m.type.alignment,
                m.dims,
            )
            for m in of.members
        ]
        while self.definitions.get(name) not in (
            None,
            text := struct_definition(name, of.size, of.alignment, members),
        ):
            name += "_"
        self.definitions[name] = text
        return name


def _built_in(of: ParsedType) -> str | None:
    if complex_type := _COMPLEX.fullmatch(of.spelling):
        return "cuFloatComplex" if complex_type[1] == "float" else "cuDoubleComplex"
    names: Sequence[str] = [*of.aliases, of.spelling]
    if of.kind == "void":
        return "void"
    # An alias counts only if it means what it usually does.
    if dtype := element_type_of(of.spelling):
        return next((name for name in names if C_TYPES.get(name) == dtype), of.spelling)
    is_vector = of.spelling in BUILT_IN_STRUCTS
    return next(name for name in names if name in BUILT_IN_STRUCTS) if is_vector else None
