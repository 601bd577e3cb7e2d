"""Makes a draft of a definition of FlashInfer or SOL-ExecBench, with a case for each workload."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.model.buffers import ANY_FINITE_ERROR
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.task.domain import span_of
from harness.task.load import MAX_CASES
from harness.task.numbers import convert, evaluate, parse_over
from harness.task.python_modules import PrivateModules, blaming
from harness.task.table import located, show
from harness.task.tensors import import_torch
from kernel_mcp.drafting.draft import Draft, DraftBuffer, DraftCase
from kernel_mcp.drafting.importers.definition_axes import axis_sizes, axis_values, in_scalars
from kernel_mcp.drafting.importers.definition_files import (
    Definition,
    DefinitionFile,
    InputSpec,
    ToleranceSpec,
    WorkloadSpec,
)
from kernel_mcp.drafting.importers.definition_values import RECIPES, random_values
from kernel_mcp.drafting.importers.definition_workloads import choose_workloads
from kernel_mcp.drafting.importers.differences import save_differences
from kernel_mcp.drafting.importers.pytorch_tasks import PUBLIC, Baseline, add_baseline, c_type, copy_public
from kernel_mcp.drafting.importers.suite import SuiteEntry
from kernel_mcp.drafting.options import InitOptions, assignments

if TYPE_CHECKING:
    from kernel_mcp.drafting.importers.definition_trace import TracedReference

PRELOAD = ("kernel_mcp.drafting.importers.definition_trace", "torch._dynamo", __name__)
MOST_WORKLOADS = MAX_CASES - 1
_FLASHINFER_SHARES = {"moe": 0.95}
"""The share of elements that must match, by `op_type`. For the others it is all."""

_REFERENCE = '''"""The definition's own reference."""

from public.definition_call import as_reference, draw
from public.definition_reference import {imported}

reference = as_reference(run)


def generate(rng, device="cpu", wanted=None, **scalars):
    return draw({custom}, int(rng.integers(1 << 62)), device, wanted, scalars)
'''
_BASELINES: dict[Baseline, str] = {
    "eager": '''"""The definition's reference, in eager PyTorch"""

import definition_reference
from definition_call import as_reference

run = as_reference(definition_reference.run)
''',
    "compile": '''"""The definition's reference, under torch.compile"""

import definition_reference
import torch
from definition_call import as_reference

torch._dynamo.config.cache_size_limit = 256  # Past the default of 8 shapes, it would run eagerly.
run = as_reference(torch.compile(definition_reference.run, dynamic=False))
''',
    "vendor": '''"""The definition's reference, in eager PyTorch"""

import torch  # It is given tensors of the library that it imports.
from reference import reference as vendor
''',
}


def definition_entries(
    files: list[DefinitionFile], options: InitOptions, baseline: Baseline | None, most: int
) -> list[SuiteEntry]:
    """Return what writes each definition's task."""
    return [
        SuiteEntry(f.task_name, functools.partial(draft_definition, f, options, baseline, most))
        for f in files
    ]


def draft_definition(
    file: DefinitionFile, options: InitOptions, baseline: Baseline | None, most: int, folder: Path
) -> Draft:
    """Draft a task whose reference and baseline are the definition's `run`, with at most `most` of its workloads."""
    definition = file.read()
    if definition.op_type == "sampling":
        raise TaskError("Its reference is random: it samples, and no single answer is the right one.")
    import_torch()
    return _Drafter(file, definition, options, Draft(folder, "", "")).write(baseline, most)


def _tolerance_differences(stated: ToleranceSpec, used: dict[str, float]) -> Iterator[str]:
    """Yield how a case's tolerance departs from its workload's."""
    for name, published in (("atol", min(stated.max_atol, stated.cap)), ("rtol", stated.max_rtol)):
        if used[name] != published:
            yield f"Its {name} is {used[name]:g}, in place of the workloads' own."


@dataclass
class _Drafter:
    """One definition on its way to a task."""

    file: DefinitionFile
    definition: Definition
    options: InitOptions
    draft: Draft

    def __post_init__(self) -> None:
        inputs = self.definition.inputs
        self._tensors = {name: spec for name, spec in inputs.items() if spec.shape is not None}
        self._given = assignments(self.options.values, self._tensors, "values", "x=normal(0, 1)")
        self._sizes = axis_sizes(self.definition)
        self._recipes: dict[str, str] = {}
        self._blobs: dict[Path, str] = {}
        self._differences: list[str] = []
        """How the task departs from the suite's own check."""
        if both := inputs.keys() & self.definition.outputs.keys():
            raise TaskError(f"{min(both)} is both an input and an output. Rename one.")

    def write(self, baseline: Baseline | None, most: int) -> Draft:
        draft, definition = self.draft, self.definition
        self._lay_out()
        workloads = choose_workloads(
            self.file, definition, self.options.cases, self._given, most, self._differences
        )
        draft.put(f"{PUBLIC}/definition_reference.py", definition.reference)
        copy_public(draft, "definition_call.py")
        for workload, _ in workloads:
            with located(f"Workload {workload.uuid}"):
                draft.cases.append(self._case(workload))
        smallest = min(draft.cases, key=lambda case: (case.purpose != "performance", self._count(case)))
        traced = self._trace(smallest)
        self._settle_buffers(traced)
        for case, (workload, _) in zip(draft.cases, workloads, strict=True):
            case.tolerances = self._tolerances(workload, case)
        self._share_what_is_common()
        types = {name: ELEMENT_TYPES[each.dtype] for name, each in draft.signature.scalars.items()}
        draft.domain = span_of(
            {name: convert(value, types[name]) for name, value in case.scalars.items()}
            for case in draft.cases
        )
        draft.settings |= {"reference": "reference.py", "reference_takes": "torch", "reference_on": "device"}
        draft.settings |= {"repair": True} | ({"assume": assume} if (assume := self._conditions()) else {})
        self._add_holdout(smallest)
        if traced.reads_values and not baseline:
            draft.notes.append("Its reference reads values on the host, so the baseline is a vendor call.")
        add_baseline(draft, baseline or ("vendor" if traced.reads_values else "eager"), _BASELINES)
        uuids = [workload.uuid for workload, _ in workloads]
        draft.settings["benchmark"] = {"suite": self.file.suite, "name": definition.name, "workloads": uuids}
        custom = definition.custom_inputs_entrypoint if "custom" in self._recipes.values() else None
        draft.put(
            "reference.py", _REFERENCE.format(imported=f"{custom}, run" if custom else "run", custom=custom)
        )
        draft.put("workloads.jsonl", "".join(f"{json.dumps(written)}\n" for _, written in workloads))
        terms = definition.model_dump(include={"inputs", "outputs"})
        terms |= {"axes": self._sizes, "recipes": self._recipes, "changed_inputs": traced.changed_inputs}
        draft.put(f"{PUBLIC}/definition.json", json.dumps(terms, indent=1) + "\n")
        draft.description = self.options.description or self._description()
        if self.options.values:
            self._differences.append(f"It has other values: {'; '.join(self.options.values)}.")
        draft.notes += dict.fromkeys(self._differences)
        if self.file.suite == "flashinfer":  # True of the whole suite, so no note on each of its tasks.
            self._differences.append(
                "An element may be off by the sum of the tolerance's terms, not the larger."
            )
        save_differences(draft, self._differences)
        return draft

    def _lay_out(self) -> None:
        for name, spec in (self._tensors | self.definition.outputs).items():
            if unknown := [
                axis for axis in spec.shape or () if axis not in self._sizes and not axis.isdecimal()
            ]:
                raise TaskError(f"{name} has the axis {show(unknown[0])}, which is not in `axes`. Add it.")
            c_type(name, spec.dtype)
            shape = [str(self._sizes.get(axis, axis)) for axis in spec.shape or ()]
            self.draft.buffers[name] = DraftBuffer(
                shape or ["1"], "input" if name in self._tensors else "output"
            )

    @functools.cached_property
    def _module(self) -> Any:
        path = self.draft.folder / PUBLIC / "definition_reference.py"
        with blaming(path, "while loading"):
            return PrivateModules(path.parent).load(path)

    def _case(self, workload: WorkloadSpec) -> DraftCase:
        axes = axis_values(self.definition, workload.axes)
        case = DraftCase(
            "performance", {size: axes[n] for n, size in self._sizes.items() if isinstance(size, str)}
        )
        sources = {name: workload.inputs.get(name, InputSpec()) for name in self.definition.inputs}
        if (
            any(each.type == "custom" for each in sources.values())
            and not self.definition.custom_inputs_entrypoint
        ):
            raise TaskError("it has custom inputs, and the definition has no custom_inputs_entrypoint.")
        case.scalars |= self._scalars(sources, axes)
        shapes = self._shapes(case)
        for name, spec in self._tensors.items():
            source = sources[name]
            if name in self._given:
                values = self._given[name]
            elif source.type == "safetensors":
                values = f'file("{self._blob(source.path)}", "{source.tensor_key}")'
            elif source.type == "scalar":
                values = f"constant({float(source.value or 0)!r})".replace(".0)", ")")
            elif source.type == "custom":
                values = "custom"
            else:
                values = random_values(name, spec, shapes[name], self.file.suite == "sol-execbench")
            if values in RECIPES:
                self._recipes[name] = values
            else:
                case.values[name] = values
        case.purpose = "performance" if all(map(math.prod, shapes.values())) else "correctness"
        return case

    def _scalars(self, sources: dict[str, InputSpec], axes: dict[str, int]) -> dict[str, Any]:
        from kernel_mcp.drafting.importers.definition_trace import custom_scalars

        found = {name: sources[name].value for name in self.definition.scalar_inputs}
        if custom := [name for name in found if sources[name].type == "custom"]:
            entry = str(self.definition.custom_inputs_entrypoint)
            with blaming(Path(self._module.__file__), f"in {entry}()"):
                found |= custom_scalars(getattr(self._module, entry), axes, custom)
        if missing := [name for name, value in found.items() if value is None]:
            raise TaskError(f"the scalar {missing[0]} has no value, and a case needs one.")
        return found

    def _blob(self, written: str) -> str:
        path = self.file.find_blob(written)
        if path not in self._blobs:
            self._blobs[path] = f"data/{len(self._blobs)}.safetensors"
            (self.draft.folder / "data").mkdir(exist_ok=True)
            shutil.copyfile(path, self.draft.folder / self._blobs[path])
        return self._blobs[path]

    def _shapes(self, case: DraftCase) -> dict[str, list[int]]:
        return {
            name: [int(case.scalars.get(axis, axis)) for axis in buffer.shape]
            for name, buffer in self.draft.buffers.items()
        }

    def _count(self, case: DraftCase) -> int:
        return sum(map(math.prod, self._shapes(case).values()))

    def _trace(self, case: DraftCase) -> TracedReference:
        from kernel_mcp.drafting.importers.definition_trace import TracedReference, trace_reference

        try:
            run = getattr(self._module, "run", None)
        except TaskError as error:
            if not isinstance(error.__cause__, ImportError):
                raise
            self.draft.notes.append(
                f"Its reference needs {error.__cause__.name}, which is not installed here."
            )
            return TracedReference()
        if not callable(run):
            raise TaskError("Its reference has no function `run`.")
        shapes = {n: shape for n, shape in self._shapes(case).items() if n in self._tensors}
        shapes |= {name: [] for name, spec in self._tensors.items() if not spec.shape}
        traced = trace_reference(
            run, self.definition, shapes, {n: case.scalars[n] for n in self.definition.scalar_inputs}
        )
        if traced.random_calls:
            raise TaskError(f"Its reference is random: it calls {' and '.join(traced.random_calls)}.")
        return traced

    def _settle_buffers(self, traced: TracedReference) -> None:
        """Mark what the reference changes, and the integers that host code may read. Write the signature."""
        draft, specs = self.draft, self._tensors | self.definition.outputs
        for name in traced.changed_inputs:
            draft.buffers[name].direction = "inout"
            draft.notes.append(f"Its reference changes {name} in place, so a kernel must too.")
        statics = [
            name
            for name, spec in self._tensors.items()
            if "int" in spec.dtype and name not in traced.changed_inputs
            if traced.reads_values
            or any(case.values.get(name, "").startswith("file(") for case in draft.cases)
        ]
        for name in statics if len(statics) < len(self._tensors) else ():
            draft.buffers[name].static = True
        parameters = [
            f"{'const ' * (buffer.direction == 'input')}{c_type(name, specs[name].dtype)}* {name}"
            for name, buffer in draft.buffers.items()
        ]
        for name in draft.cases[0].scalars:
            is_small = all(case.scalars[name] < 2**31 for case in draft.cases)
            dtype = (
                self.definition.inputs[name].dtype
                if name in self.definition.scalar_inputs
                else "int32"
                if is_small
                else "int64"
            )
            parameters.append(f"{c_type(name, 'float32' if dtype.endswith('float16') else dtype)} {name}")
        draft.signature_text = f"__global__ void run({', '.join(parameters)})"

    def _tolerances(self, workload: WorkloadSpec, case: DraftCase) -> dict[str, dict[str, float]]:
        share = (
            _FLASHINFER_SHARES.get(self.definition.op_type or "", 1)
            if self.file.suite == "flashinfer"
            else 0.99
        )
        stated = workload.tolerance or ToleranceSpec(required_matched_ratio=share)
        atol, rtol = self.options.atol, self.options.rtol
        is_exact = stated.max_error_cap is not None or (atol, rtol) != (None, None)
        share = 1 if is_exact else stated.required_matched_ratio
        own = {
            "atol": min(stated.max_atol, stated.cap) if atol is None else atol,
            "rtol": stated.max_rtol if rtol is None else rtol,
        }
        self._differences += _tolerance_differences(stated, own)
        if share < 1 and (note := f"{1 - share:.2%} of the elements may be wrong.".replace(".00", "")):
            self.draft.notes += [] if note in self.draft.notes else [note]
        if share < 1 or stated.max_error_cap is not None:
            own["max_error"] = min(stated.cap, ANY_FINITE_ERROR)
        found = {}
        for name, shape in self._shapes(case).items():
            spec = (self._tensors | self.definition.outputs)[name]
            if self.draft.buffers[name].direction != "input" and "float" in spec.dtype:
                excused = math.floor(round((1 - share) * math.prod(shape), 6))
                found[name] = own | ({"max_mismatches": excused} if excused else {})
        return found

    def _share_what_is_common(self) -> None:
        """Move to `[buffers]` the values and tolerances of the first case, so that the others list only their own."""
        first = self.draft.cases[0]
        for name, buffer in self.draft.buffers.items():
            usual = dict(first.tolerances.get(name, {}))
            buffer.atol, buffer.rtol = usual.get("atol"), usual.get("rtol")
            if all(case.values.get(name) == first.values.get(name) for case in self.draft.cases):
                buffer.values = first.values.get(name)
            for case in self.draft.cases:
                if buffer.values:
                    del case.values[name]
                own = case.tolerances.pop(name, {})
                if own := {k: v for k, v in own.items() if k not in ("atol", "rtol") or v != usual[k]}:
                    case.tolerances[name] = own

    def _conditions(self) -> list[str]:
        """Return the derived axes and the constraints that name only scalars, and hold in every case."""
        written = [f"{n} == ({a.expression})" for n, a in self.definition.axes.items() if a.type == "expr"]
        found = []
        for text in (*written, *(self.definition.constraints or ())):
            with contextlib.suppress(TaskError):  # It names a tensor, or is beyond C.
                text = in_scalars(text, self._sizes)
                names = parse_over(text, self.draft.cases[0].scalars).names
                found += [text] if names and all(evaluate(text, c.scalars) for c in self.draft.cases) else []
        return [*found, *self.options.assume]

    def _add_holdout(self, smallest: DraftCase) -> None:
        """Add a case with one size that no workload has: inside their range, and as round as all of them are."""
        draft = self.draft
        if "custom" in self._recipes.values() or any("int" in spec.dtype for spec in self._tensors.values()):
            return  # Such inputs may suit only the workloads' own sizes.
        if self._blobs or any(values.startswith("file(") for values in self._given.values()):
            return
        free = self.definition.free_axes
        axes = {name: int(smallest.scalars[str(self._sizes[name])]) for name in free}
        options = []
        for name in free:
            seen = {int(case.scalars[str(self._sizes[name])]) for case in draft.cases}
            for size in range(min(seen), max(seen), math.gcd(*seen) or 1)[:64]:
                sized = axis_values(self.definition, axes | {name: size})
                scalars = smallest.scalars | {
                    s: sized[n] for n, s in self._sizes.items() if isinstance(s, str)
                }
                is_inside = all(
                    draft.domain[s].holds(scalars[s]) for s in self._sizes.values() if isinstance(s, str)
                )
                if size not in seen and is_inside and all(evaluate(each, scalars) for each in draft.assume):
                    options.append(
                        DraftCase("holdout", scalars, smallest.values, reason="a size between the workloads'")
                    )
        if options := [case for case in options if self._count(case) <= max(map(self._count, draft.cases))]:
            holdout = secrets.choice(options)
            growth = {
                n: math.prod(s) / math.prod(self._shapes(smallest)[n])
                for n, s in self._shapes(holdout).items()
            }
            holdout.tolerances = {
                name: {
                    k: math.floor(v * growth[name]) if k == "max_mismatches" else v for k, v in own.items()
                }
                for name, own in smallest.tolerances.items()
            }
            draft.cases.append(holdout)

    def _description(self) -> str:
        definition = self.definition
        fixed = ", ".join(f"{name}={size}" for name, size in self._sizes.items() if isinstance(size, int))
        lines = [f"{definition.name}. {definition.description or ''}".strip()]
        lines += [f"The fixed axes are {fixed}."] if fixed else []
        lines += [f"It holds that {'; '.join(definition.constraints)}."] if definition.constraints else []
        specs = definition.inputs | definition.outputs
        lines += [f"{name}: {spec.description}" for name, spec in specs.items() if spec.description]
        return "\n".join([*lines, "The reference, which is also the baseline:", "", definition.reference])
