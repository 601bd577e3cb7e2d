"""Chooses the workloads that become a definition's cases."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from harness.model.errors import TaskError
from kernel_mcp.drafting.importers.definition_files import Definition, DefinitionFile, WorkloadSpec
from kernel_mcp.drafting.options import read_scalars

Workload = tuple[WorkloadSpec, dict[str, Any]]
"""A workload, and the same as it is written."""


def choose_workloads(
    file: DefinitionFile,
    definition: Definition,
    cases: Sequence[str],
    with_values: Collection[str],
    most: int,
    differences: list[str],
) -> list[Workload]:
    """Return at most `most` of the file's workloads, or of the `cases` that the user gave in their place.

    `with_values` names the inputs that the user gave values for. `differences` is told of any change of workloads.
    """
    found = [_from_case(definition, f"case-{n}", text, with_values) for n, text in enumerate(cases)]
    if found:
        differences.append("Its workloads were given with --case.")
    found = found or list(file.read_workloads(definition.name))
    if not found:
        example = ",".join(f"{name}=N" for name in (*definition.free_axes, *definition.scalar_inputs))
        raise TaskError(
            f"It has no workloads. Add its .jsonl file, or import it alone with --case '{example}'."
        )
    if len(found) <= most:
        return found
    differences.append(f"{most} of its {len(found)} workloads are kept, evenly spread by size.")
    by_size = sorted(range(len(found)), key=lambda number: math.prod(found[number][0].axes.values()))
    kept = {by_size[round((1 - step / max(most - 1, 1)) * (len(found) - 1))] for step in range(most)}
    return [found[number] for number in sorted(kept)]


def _from_case(definition: Definition, uuid: str, text: str, with_values: Collection[str]) -> Workload:
    axes, scalars = definition.free_axes, definition.scalar_inputs
    given = read_scalars(text, [*axes, *scalars])
    kind = "custom" if definition.custom_inputs_entrypoint else "random"
    for name, spec in definition.inputs.items():
        if "int" in spec.dtype and name not in (*scalars, *with_values) and kind == "random":
            raise TaskError(f"{name} may hold indices. Say what suits it: --values '{name}=integers(0, N)'.")
    if bad := [name for name in axes if name in given and (given[name] < 0 or given[name] % 1)]:
        raise TaskError(f"{bad[0]} is a size, so give it a whole number, 0 or more.")
    inputs = {
        name: {"type": "scalar", "value": given[name]}
        if name in scalars and name in given
        else {"type": kind}
        for name in definition.inputs
    }
    written = {"uuid": uuid, "axes": {name: given[name] for name in axes if name in given}, "inputs": inputs}
    return WorkloadSpec.model_validate(written), written
