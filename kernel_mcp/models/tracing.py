"""Turns one call of a piece into a function of PyTorch's operators that stands alone, and holds for other sizes."""

import contextlib
import io
import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.model.errors import TaskError
from kernel_mcp.drafting.importers.operators import Operators, memory_of, tensors_in
from kernel_mcp.models.call_form import CallForm, literal, result_form
from kernel_mcp.models.sites import CallSite

_MOST_OPERATORS = 200
_SYMBOLS = {
    operator.mul: "*",
    operator.add: "+",
    operator.sub: "-",
    operator.floordiv: "//",
    operator.truediv: "/",
}


@dataclass(frozen=True)
class Layout:
    """A buffer's type, and its shape and strides as C expressions."""

    dtype: str
    shape: tuple[str, ...]
    strides: tuple[str, ...] | None
    """None if it is contiguous."""


@dataclass(frozen=True)
class Traced:
    """A piece as a function of named tensors."""

    form: CallForm
    source: str
    """Defines `forward`, which takes `inputs` and returns `outputs` by name."""
    inputs: dict[str, Layout]
    outputs: dict[str, Layout]
    scalars: dict[str, tuple[str, int]]
    """The input and the axis that give each size."""
    least: dict[str, int]
    """The least value of each size at which the piece takes the traced path."""
    result: str

    @cached_property
    def forward(self) -> Callable[..., dict[str, Any]]:
        names: dict[str, Any] = {}
        exec(self.source, names)
        function: Callable[..., dict[str, Any]] = names["forward"]
        return function


def caller(site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """Return a function that makes this call with other tensors, in the order of its `CallForm`."""
    leaves, structure = pytree.tree_flatten((args, kwargs))
    paths = list(site.weights)

    def call(*tensors: Any) -> Any:
        given = iter(tensors)
        own, named = pytree.tree_unflatten(
            [next(given) if torch.is_tensor(e) else e for e in leaves], structure
        )
        if site.names:
            return site.function(*own, **named)
        return torch.func.functional_call(site.module, dict(zip(paths, given, strict=True)), own, named)

    return call


def trace(
    site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any], free: Mapping[tuple[int, int], str]
) -> Traced:
    """Trace a call, or raise TaskError with the reason that it cannot be a task.

    `free` has the axes that may take other sizes, by their tensor's number and their own, each with a label.
    Axes with one label have one size, which is called by that label if it is a name.
    """
    form, call = CallForm.of(site, args, kwargs), caller(site, args, kwargs)
    tensors = [each.detach() for each in form.tensors.values()]
    result, outputs = _require_pure(form, call, tensors)

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *given: Any) -> Any:
            return tuple(tensors_in(call(*given)))

    axes = tuple(
        {axis: torch.export.Dim.AUTO for axis in range(tensor.dim()) if (number, axis) in free}
        for number, tensor in enumerate(tensors)
    )
    try:
        with _quietly():
            program = torch.export.export(Wrapper(), tuple(tensors), dynamic_shapes=(axes,), strict=False)
    except Exception as error:
        if "data-dependent" in str(error):
            raise TaskError("What it runs depends on the values in its tensors.") from error
        raise TaskError(f"torch.export cannot trace it: {_first_line(error)}") from error
    if len(program.graph_signature.input_specs) != len(tensors):
        raise TaskError(
            "It calls torch.tensor, or uses a tensor that is not an argument, a parameter or a registered buffer."
        )
    return _Writer(form, program, free).traced(result, outputs)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Keep a failed export's graphs and advice off the terminal."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _require_pure(form: CallForm, call: Callable[..., Any], tensors: Sequence[Any]) -> tuple[str, list[Any]]:
    """Return the form of the call's result and its tensors, or raise if the call does more than compute them."""
    try:
        with Operators() as watched:
            returned = call(*tensors)
    except Exception as error:
        raise TaskError(f"It cannot be watched on its own: {_first_line(error)}") from error
    result, outputs = result_form(returned)
    owners = {memory_of(tensor): name for name, tensor in zip(form.tensors, tensors, strict=True)}
    if changed := [name for memory, name in owners.items() if memory in watched.written]:
        raise TaskError(f"It changes {changed[0]} in place. Name the module around it with --piece.")
    if watched.random_calls:
        raise TaskError(f"It is random: it calls {watched.random_calls[0]}.")
    memories = list(map(memory_of, outputs))
    if passed := [name for memory, name in owners.items() if memory in memories]:
        raise TaskError(f"It returns a tensor that shares memory with its input {passed[0]}.")
    if not outputs or len(set(memories)) < len(memories):
        raise TaskError("It returns no tensor, or two that share memory.")
    return result, outputs


class _Writer:
    """Writes an exported program as source, and its shapes as expressions."""

    def __init__(self, form: CallForm, program: Any, free: Mapping[tuple[int, int], str]) -> None:
        self._form, self._program = form, program
        graph = program.graph
        for node in reversed(graph.nodes):
            if "_assert_tensor_metadata" in str(node.target):
                graph.erase_node(node)
        graph.eliminate_dead_code()
        given = graph.find_nodes(op="placeholder", sort=True)
        self._inputs = {name: node for name, node in zip(form.tensors, given, strict=True) if node.users}
        self._names = {node: name for name, node in self._inputs.items()}
        self._scalars: dict[str, tuple[str, int]] = {}
        self._symbols: dict[Any, str] = {}
        named: dict[str, str] = {}
        for name, node in self._inputs.items():
            for axis, size in enumerate(node.meta["val"].shape):
                symbol = size.node.expr if isinstance(size, torch.SymInt) else None
                if symbol is not None and symbol.is_Symbol and symbol not in self._symbols:
                    label = free[list(form.tensors).index(name), axis]
                    scalar = named.setdefault(label, label if label.isidentifier() else f"size{len(named)}")
                    self._symbols[symbol] = scalar
                    self._scalars.setdefault(scalar, (name, axis))

    def traced(self, result: str, outputs: Sequence[Any]) -> Traced:
        if not self._inputs.keys() - self._form.weights:
            raise TaskError("Its result depends on its weights alone, so it could be worked out once.")
        (returned,) = self._program.graph.output_node().args
        names = ["out"] if len(returned) == 1 else [f"out{number}" for number in range(len(returned))]
        ranges = self._program.range_constraints
        return Traced(
            form=self._form,
            inputs={n: self._layout(n, node, self._form.tensors[n]) for n, node in self._inputs.items()},
            outputs={n: self._layout(n, *pair) for n, *pair in zip(names, returned, outputs, strict=True)},
            source=self._source(dict(zip(names, returned, strict=True))),
            scalars=self._scalars,
            least={
                scalar: max(
                    int(ranges[symbol].lower) for symbol, own in self._symbols.items() if own == scalar
                )
                for scalar in self._scalars
            },
            result=result,
        )

    def _size(self, name: str, size: Any) -> str:
        """Return a size in C, which for sums, products and quotients of sizes is as SymPy prints it."""
        if not isinstance(size, torch.SymInt):
            return str(size)
        expression = size.node.expr
        renamed = expression.xreplace({s: type(s)(n, **s.assumptions0) for s, n in self._symbols.items()})
        text = str(renamed)
        if expression.free_symbols - self._symbols.keys() or "**" in text or "," in text:
            raise TaskError(f"The shape of {name} depends on values, or is no simple product of sizes.")
        return text.replace("//", "/").replace("*", " * ")

    def _layout(self, name: str, node: Any, tensor: Any) -> Layout:
        if not tensor.dim() or not tensor.numel():
            raise TaskError(f"{name} has no axes or no elements.")
        shape = tuple(self._size(name, size) for size in node.meta["val"].shape)
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.is_contiguous():
            return Layout(dtype, shape, None)
        strides, reach, factors = ["1"] * len(shape), 1, ["1"]
        for axis in sorted(range(len(shape)), key=lambda axis: (tensor.stride(axis), tensor.shape[axis])):
            stride, size = tensor.stride(axis), tensor.shape[axis]
            if size > 1 and stride < reach:
                raise TaskError(f"{name} is a broadcast view, whose elements share memory.")
            if size > 1:
                factors = factors if stride == reach else [str(stride)]
            strides[axis] = " * ".join(each for each in factors if each != "1") or "1"
            if size > 1:
                reach, factors = (
                    stride * size,
                    [*factors, shape[axis] if shape[axis].isalnum() else f"({shape[axis]})"],
                )
        return Layout(dtype, shape, tuple(strides))

    def _source(self, outputs: Mapping[str, Any]) -> str:
        nodes = [node for node in self._program.graph.nodes if node.op not in ("placeholder", "output")]
        if len(nodes) > _MOST_OPERATORS:
            raise TaskError(f"It runs {len(nodes)} operators, and the limit for a task is {_MOST_OPERATORS}.")
        lines = []
        for node in nodes:
            self._names[node] = node.name + "_" * (node.name in self._inputs)
            lines.append(f"{self._names[node]} = {self._expression(node)}")
        returned = ", ".join(f'"{name}": {self._names[node]}' for name, node in outputs.items())
        body = "".join(f"    {line}\n" for line in [*lines, f"return {{{returned}}}"])
        return f"import torch\nfrom torch import ops\n\n\ndef forward({', '.join(self._inputs)}):\n{body}"

    def _expression(self, node: Any) -> str:
        words = [*map(self._value, node.args), *(f"{key}={self._value(v)}" for key, v in node.kwargs.items())]
        if node.target is operator.getitem:
            return f"{words[0]}[{words[1]}]"
        if node.target in _SYMBOLS:
            return f" {_SYMBOLS[node.target]} ".join(words)
        if getattr(node.target, "namespace", None) != "aten":
            what = getattr(node.target, "__name__", node.target)
            raise TaskError(f"It uses {what}, which is not one of PyTorch's plain operators.")
        return f"ops.{node.target}({', '.join(words)})"

    def _value(self, value: Any) -> str:
        if isinstance(value, torch.fx.Node):
            return self._names[value]
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self._value, value))}]"
        return f"{next(iter(self._inputs))}.device" if isinstance(value, torch.device) else literal(value)
