"""A launch rule with all that is implicit in it spelt out, for a template to write in any language."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from harness.model.artifact import VOID, Artifact
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import LaunchRuleError
from harness.sources import (
    Address,
    Aggregate,
    Expression,
    LaunchStep,
    Rule,
    Scalar,
    TensorMapRule,
    ZeroStep,
    read_entries,
    resolve_argument,
)
from harness.task import Task
from harness.task.signature import Signature, parse_signature

Value = Expression | str
"""An expression, or the text of one."""
_MAP_TYPES = (
    "uint8",
    "uint16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
)
"""A tensor map's element types, in the order of the driver's codes."""


@dataclass(frozen=True)
class Map:
    """A TMA tensor map with every default filled in."""

    buffer: str
    type_code: int
    offset: Value
    dims: tuple[Value, ...]
    strides: tuple[Value, ...]
    box: tuple[Value, ...]
    element_strides: tuple[Value, ...]
    swizzle: Value
    l2_promotion: Value
    fills_with_nan: bool


@dataclass(frozen=True)
class ExportedArgument:
    """One argument of an exported launch."""

    kind: Literal["memory", "scalar", "map", "struct"]
    value: Value | Map
    """For a struct, its size in bytes."""
    dtype: str | None = None
    offset: Value | None = None
    """How many bytes into its memory a pointer points."""
    members: tuple[tuple[int, "ExportedArgument"], ...] = ()
    """A struct's members, each with its offset."""


@dataclass(frozen=True)
class Step:
    """One step of an exported launcher: zeroing the buffer named by `zero`, or else a kernel launch."""

    condition: Expression | None
    zero: str | None = None
    kernel: str = ""
    symbol: str = ""
    module: int = 0
    """Which cubin holds the kernel: 0 for an ordinary kernel, and 1 for a Tile kernel."""
    grid: tuple[Value, ...] = ()
    block: tuple[Value, ...] = ()
    cluster: tuple[Value, ...] = ()
    shared_bytes: Value = "0"
    cooperative: bool = False
    arguments: tuple[ExportedArgument, ...] = ()


def read_steps(task: Task, rule: Rule, artifact: Artifact) -> list[Step]:
    """Return the rule's steps with all their defaults spelt out."""
    dtypes = {buffer.name: buffer.dtype for buffer in task.cases[0].buffers} | dict.fromkeys(
        rule.workspaces, "uint8"
    )
    shapes = task.shapes | {name: (workspace.size.text,) for name, workspace in rule.workspaces.items()}
    maps = {
        name: _map(each, dtypes, shapes) for name, each in rule.tensor_maps.items() if each.buffer in dtypes
    }
    return [
        Step(step.condition, step.name)
        if isinstance(step, ZeroStep)
        else _launch(
            step,
            artifact,
            dtypes | dict.fromkeys(rule.workspaces, VOID),
            maps,
            parse_signature(task.signature),
        )
        for step in rule.steps
    ]


def _launch(
    step: LaunchStep,
    artifact: Artifact,
    pointees: Mapping[str, str],
    maps: Mapping[str, Map],
    signature: Signature,
) -> Step:
    kernel = artifact.kernels[step.kernel]
    try:
        arguments = [
            ExportedArgument("map", maps[argument.expression.text])
            if argument.expression.text in maps
            else _exported(resolve_argument(argument, parameter, pointees, signature))
            for argument, parameter in zip(step.arguments, kernel.parameters, strict=True)
        ]
    except LaunchRuleError:
        # No case reached this launch, or the referee would have refused it. An empty block is refused too.
        return Step(
            step.condition, None, step.kernel, kernel.symbol, grid=_three(step.grid), block=_three(("0",))
        )
    entry = None if kernel.tile_threads else read_entries(artifact.ptx).get(kernel.symbol)
    cluster: tuple[Value, ...] = step.cluster or tuple(
        str(size) for size in (entry.cluster if entry else None) or ()
    )
    return Step(
        step.condition,
        kernel=step.kernel,
        symbol=kernel.symbol,
        module=int(bool(kernel.tile_threads)),
        grid=_three(step.grid),
        block=_three(step.block),
        cluster=cluster and _three(cluster),
        shared_bytes=step.shared_bytes,
        cooperative=step.cooperative,
        arguments=tuple(arguments),
    )


def _exported(value: Address | Scalar | Aggregate) -> ExportedArgument:
    if isinstance(value, Address):
        return ExportedArgument("memory", value.name, offset=value.offset)
    if isinstance(value, Scalar):
        return ExportedArgument("scalar", value.expression, value.dtype)
    members = tuple((offset, _exported(member)) for offset, member in value.members)
    return ExportedArgument("struct", str(value.size), members=members)


def _three(sizes: tuple[Value, ...]) -> tuple[Value, ...]:
    return (*sizes, "1", "1")[:3]


def _map(rule: TensorMapRule, dtypes: Mapping[str, str], shapes: Mapping[str, tuple[str, ...]]) -> Map:
    given = {name: tuple(each.text for each in values) for name, values in rule.numbers.items()}
    dtype = rule.dtype or dtypes[rule.buffer]
    size, dims = ELEMENT_TYPES[dtype].size, given.get("dims", shapes[rule.buffer][::-1])
    packed = tuple(
        " * ".join([str(size), *(f"({dim})" for dim in dims[:axis])]) for axis in range(1, len(dims))
    )
    return Map(
        buffer=rule.buffer,
        type_code=_MAP_TYPES.index(dtype if dtype in _MAP_TYPES else f"uint{8 * size}"),
        offset=given.get("offset", ("0",))[0],
        dims=dims,
        strides=given.get("strides", packed),
        box=given["box"],
        element_strides=given.get("element_strides", ("1",) * len(dims)),
        swizzle=given.get("swizzle", ("0",))[0],
        l2_promotion=given.get("l2", ("128",))[0],
        fills_with_nan=rule.fills_with_nan,
    )
