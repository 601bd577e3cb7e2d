"""Learns how a definition's reference behaves, by running it on tensors that hold no values."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from harness.model.errors import TaskError
from kernel_mcp.drafting.importers.definition_files import Definition
from kernel_mcp.drafting.importers.model_call import on_device
from kernel_mcp.drafting.importers.operators import Operators, memory_of


@dataclass(frozen=True)
class TracedReference:
    """What one call showed, as far as it came."""

    reads_values: bool = False
    """Whether its host code depends on what a tensor holds, and so stopped."""
    changed_inputs: tuple[str, ...] = ()
    random_calls: tuple[str, ...] = ()


def trace_reference(
    run: Any, definition: Definition, shapes: Mapping[str, list[int]], scalars: Mapping[str, Any]
) -> TracedReference:
    """Call `run` on inputs of these shapes."""
    tensors = {
        name: torch.empty(shapes[name], dtype=getattr(torch, spec.dtype), device="meta")
        for name, spec in definition.inputs.items()
        if spec.shape is not None
    }
    reads_values = False
    with torch.no_grad(), on_device("meta"), Operators() as operators:
        try:
            run(*((tensors | dict(scalars))[name] for name in definition.inputs))
        except Exception:  # If it is simply broken, locking will say how.
            reads_values = True
    later = _assigned_inputs(definition) if reads_values else set()
    changed = tuple(
        n for n, tensor in tensors.items() if memory_of(tensor) in operators.written or n in later
    )
    return TracedReference(reads_values, changed, tuple(dict.fromkeys(operators.random_calls)))


def _assigned_inputs(definition: Definition) -> set[str]:
    """Return the inputs that the text of `run` changes, as in `x[i] = ...` or `x[i].copy_(...)`."""
    functions = (node for node in ast.parse(definition.reference).body if isinstance(node, ast.FunctionDef))
    changed = set()
    for run in (each for each in functions if each.name == "run"):
        inputs = dict(zip((each.arg for each in run.args.args), definition.inputs, strict=False))
        for node in ast.walk(run):
            is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            if is_store or (isinstance(node, ast.Attribute) and re.fullmatch(r"[a-z]\w*_", node.attr)):
                changed.add(inputs.get(re.split(r"[.\[]", ast.unparse(node))[0], ""))
    return changed - {""}


def custom_scalars(function: Any, axes: Mapping[str, int], names: list[str]) -> dict[str, Any]:
    """Return the Python scalars among the inputs that a definition's own function makes."""
    try:
        with on_device("meta"):
            made = function(dict(axes), torch.device("meta"))
    except (RuntimeError, TypeError):  # It looks at the values that it draws.
        with on_device("cpu"):
            made = function(dict(axes), torch.device("cpu"))
    if missing := [name for name in names if not isinstance(made.get(name), int | float)]:
        raise TaskError(f"It returned no number for the scalar {missing[0]}.")
    return {name: made[name] for name in names}
