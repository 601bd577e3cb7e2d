"""Runs the model once, and notes each call of a site with the operators that it ran."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kernel_mcp.drafting.importers.operators import memory_of, tensors_in
from kernel_mcp.models.call_form import is_dense
from kernel_mcp.models.patch_runtime import is_plain
from kernel_mcp.models.sites import CallSite, intercepting
from kernel_mcp.models.user_model import Arguments, UserModel, run

_GATHERS = ("embedding", "index_select", "gather", "index")
_SIZED = ("_unsafe_view", "new_", "expand", "repeat", "upsample")
"""Operators whose whole numbers are sizes, as those of views are."""


@dataclass(frozen=True)
class OperatorRun:
    """One of PyTorch's operators, as it ran."""

    form: str
    """Its name and its constants, less sizes."""
    nbytes: int
    flops: int
    """Those of matrix products and convolutions. Other arithmetic is bound by memory."""
    dtype: Any
    reads: Mapping[int, int]
    """How many bytes it read of each tensor's memory."""


@dataclass(eq=False)
class PieceCall:
    """One call of a site."""

    site: CallSite
    parent: "PieceCall | None"
    input_set: int
    shapes: list[tuple[int, ...]]
    """Of the tensors among its arguments, and then of its weights."""
    form: object = None
    """Equal for the calls that do the same, at whatever sizes."""
    steps: list[OperatorRun] = field(default_factory=list)
    least_bytes: int = 0
    """What it would move as one kernel: its inputs, weights and outputs, once each."""
    seconds: float = 0.0
    floor: float = 0.0
    """Its seconds at the roofline."""

    @property
    def saving(self) -> float:
        return max(self.seconds - self.floor, 0.0)

    @property
    def flops(self) -> Counter[Any]:
        """By element type."""
        found: Counter[Any] = Counter()
        for step in self.steps:
            found[step.dtype] += step.flops
        return +found


class _Steps(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[OperatorRun] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), func.overloadpacket.__name__
        read, written = tensors_in(args, kwargs), tensors_in(result)
        is_view = func.is_view or name == "_unsafe_view"
        has_sizes = is_view or not read or name.startswith(_SIZED)
        leaves = pytree.tree_leaves((args, kwargs))
        constants = [each for each in leaves if is_plain(each) and not (has_sizes and type(each) is int)]
        moved = [*written, *written] if name in _GATHERS else [*read, *written]
        is_free = is_view or "empty" in name
        flops = _flops(func, args, kwargs, result) if all(map(is_dense, read)) else 0
        dtype = read[0].dtype if flops else None
        reads = Counter[int]()
        for each in filter(is_dense, () if is_free else read):
            reads[memory_of(each)] += _bytes_of(written if name in _GATHERS else [each])
        nbytes = 0 if is_free else _bytes_of(moved)
        self.steps.append(OperatorRun(f"{name}{constants}", nbytes, flops, dtype, reads))
        return result


def _flops(func: Any, args: Any, kwargs: Any, result: Any) -> int:
    if "scaled_dot_product" in func.overloadpacket.__name__:
        query, key, value = args[:3]
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        pairs = query.shape[:-1].numel() * key.shape[-2]
        return int(pairs * (query.shape[-1] + value.shape[-1]) * (1 if given.get("is_causal") else 2))
    formula = flop_registry.get(func.overloadpacket)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


def _bytes_of(tensors: Sequence[Any]) -> int:
    """A broadcast view counts as the memory behind it, and a sparse tensor as nothing."""
    return sum(
        min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors if each.layout == torch.strided
    )


def _least_bytes(steps: Sequence[OperatorRun], tensors: Sequence[Any], weights: Sequence[Any]) -> int:
    """A weight counts only as far as it is read, as an embedding's table is in a few rows."""
    reads = Counter[int]()
    for step in steps:
        reads.update(step.reads)
    sizes = {
        (memory_of(each), each.storage_offset()): min(_bytes_of([each]), reads[memory_of(each)])
        for each in filter(is_dense, weights)
    } | {
        (memory_of(each), each.storage_offset()): _bytes_of([each])
        for each in tensors
        if each.layout == torch.strided
    }
    return min(sum(sizes.values()), sum(step.nbytes for step in steps))


def _outline(value: Any) -> object:
    if not torch.is_tensor(value):
        return repr(value) if is_plain(value) else type(value)
    return value.dtype, value.dim(), is_dense(value) and value.is_contiguous()


def record_calls(
    user: UserModel, sites: Sequence[CallSite], inputs: Sequence[Arguments] | None = None
) -> list[PieceCall]:
    """Return the calls on every set of inputs, by default the user's, in the order in which they began."""
    calls: list[PieceCall] = []
    stack: list[PieceCall] = []
    watch, input_set = _Steps(), 0

    def around(site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        read = [*tensors_in(args, kwargs), *site.weights.values()]
        shapes = [tuple(each.shape) if is_dense(each) else () for each in read]
        call = PieceCall(site, stack[-1] if stack else None, input_set, shapes)
        calls.append(call)
        stack.append(call)
        first = len(watch.steps)
        try:
            result = site.function(*args, **kwargs)
        finally:
            stack.pop()
        call.steps = watch.steps[first:]
        call.least_bytes = _least_bytes(
            call.steps, tensors_in(args, kwargs, result), [*site.weights.values()]
        )
        leaves, structure = pytree.tree_flatten((args, kwargs, site.weights))
        call.form = site.code, str(structure), *map(_outline, leaves), *(step.form for step in call.steps)
        return result

    with intercepting(sites, around), user.running(), watch:
        for input_set, arguments in enumerate(inputs or user.inputs):  # noqa: B007 (`around` reads it)
            run(user.model, arguments)
    return calls
