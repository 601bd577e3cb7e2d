"""Works out the lengths of a definition's axes, which may be fixed, given by a workload or derived."""

import contextlib
import re
from typing import Any

from harness.model.errors import TaskError
from harness.task.numbers import evaluate
from harness.task.table import located
from kernel_mcp.drafting.importers.definition_files import Definition


def in_scalars(text: str, sizes: dict[str, Any]) -> str:
    """Return a Python expression over axes as a C one over the task's scalars."""
    return re.sub(r"\b[A-Za-z_]\w*", lambda word: str(sizes.get(word[0], word[0])), text.replace("//", "/"))


def axis_sizes(definition: Definition) -> dict[str, int | str]:
    """Return each axis as a number if it is fixed, and else as the name of its scalar."""
    sizes: dict[str, int | str] = {}
    for name, axis in sorted(definition.axes.items(), key=lambda item: item[1].type == "expr"):
        is_taken = name in definition.inputs or name in definition.outputs
        sizes[name] = f"{name}_axis" if is_taken else name
        if axis.type == "const" and axis.value is None:
            raise TaskError(f"The axis {name} is const, and has no value.")
        if axis.type != "var":
            with contextlib.suppress(TaskError):  # It depends on an axis that varies.
                sizes[name] = int(evaluate(in_scalars(axis.expression or str(axis.value), sizes), {}))
    return sizes


def axis_values(definition: Definition, given: dict[str, int]) -> dict[str, int]:
    """Return the length of every axis, given those that vary."""
    values = {name: axis.value or 0 for name, axis in definition.axes.items() if axis.type == "const"}
    for name, axis in sorted(definition.axes.items(), key=lambda item: item[1].type == "expr"):
        if axis.type == "var" and name not in given:
            raise TaskError(f"the axis {name} has no value.")
        if axis.type == "expr":
            with located(f"the axis {name}"):
                values[name] = int(evaluate(in_scalars(axis.expression or "", values), {}))
        elif axis.type == "var":
            values[name] = given[name]
    return values
