"""Makes a draft of a problem in KernelBench's form: `Model`, `get_inputs` and `get_init_inputs`."""

from __future__ import annotations

import ast
import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.model.errors import TaskError
from harness.task.domain import span_of
from harness.task.python_modules import blaming
from harness.task.python_source import parse_python, top_level_names
from harness.task.table import show, suggest
from harness.task.tensors import import_torch
from kernel_mcp.drafting.draft import Draft, DraftBuffer, DraftCase
from kernel_mcp.drafting.importers.differences import save_differences
from kernel_mcp.drafting.importers.pytorch_tasks import (
    PUBLIC,
    WITHOUT_TF32,
    Baseline,
    add_baseline,
    c_type,
    copy_public,
)
from kernel_mcp.drafting.options import InitOptions, SourceFile, assignments

if TYPE_CHECKING:
    from kernel_mcp.drafting.importers.model_trace import TracedProblem

Sizes = dict[str, Any]
Layout = dict[str, tuple[str, tuple[int, ...], bool]]
"""By buffer: its element type, its shape, and whether it is an output. Programs written for 0.2.0 import it."""
_Axes = set[tuple[str, int]]
"""Each is a buffer's name, and a place among its sizes and then its strides."""
PROBLEM_NAMES = {"Model", "get_inputs", "get_init_inputs"}
PRECISIONS = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 1e-2}
"""KernelBench's tolerance at each precision. It allows for a whole model rounding more often than one kernel."""
_SHRUNK_FROM, _SHRUNK_TO = 32, 16
_OTHER_VALUES = {"uniform(0, 1)": "normal(0, 1)", "normal(0, 1)": "uniform(-1, 2)"}

_REFERENCE = '''"""The problem's own model."""

from public.model_call import problem_with

GIVEN_VALUES = {given!r}


def generate(rng, device="cpu", wanted=None, **scalars):
    drawn = problem_with(**scalars).draw(int(rng.integers(1 << 62)), device, wanted)
    return {{name: tensor for name, tensor in drawn.items() if name not in GIVEN_VALUES}}


def reference(**arguments):
    return problem_with(**arguments).forward(arguments)
'''
_BASELINES: dict[Baseline, str] = {
    "eager": '''"""PyTorch, eager. A file with a `ModelNew` starts with the problem's own names, such as `Model`."""


class ModelNew(Model):
    pass
''',
    "compile": '''"""torch.compile"""

from model_new import compiled

ModelNew = compiled(Model)
''',
    "vendor": '''"""PyTorch, eager"""

import torch  # It is given tensors of the library that it imports.
from public.model_call import problem_with


def vendor(**arguments):
    problem = problem_with(**arguments)
    problem.set_math()
    return problem.forward(arguments)
''',
}


@dataclass(frozen=True)
class ProblemOptions:
    """How a problem is to be read, beside its sizes."""

    as_published: bool = False
    """Whether to keep to KernelBench's own terms and leave the checks to locking, as a whole suite's import does."""
    mode: str | None = None
    """`train` or `eval`. By default a problem as published trains, unless that makes it random."""
    precision: str = "fp32"
    baseline: Baseline | None = None


@dataclass(frozen=True)
class _Reader:
    """Traces one problem at any sizes."""

    file: Path
    mode: str
    precision: str

    def trace(self, sizes: Sizes) -> TracedProblem:
        from kernel_mcp.drafting.importers.model_trace import trace_problem

        return trace_problem(self.file, sizes, self.mode, self.precision)


def draft_problem(
    file: Path,
    folder: Path,
    options: InitOptions,
    sizes: Sequence[str],
    shrink: int,
    reading: ProblemOptions = ProblemOptions(),
) -> Draft:
    """Draft a task from a KernelBench problem, with PyTorch as both its reference and its baseline.

    `sizes` holds `NAME=VALUE` overrides of the problem's sizes. Other large sizes are divided by `shrink`.
    """
    if missing := PROBLEM_NAMES - set(top_level_names(parse_python(file))):
        raise TaskError(
            f"{file.name} has no {' or '.join(sorted(missing))}, so it is not in KernelBench's form."
        )
    import_torch()
    draft, text = Draft(folder, "", ""), SourceFile.read(file).text
    draft.put(f"{PUBLIC}/problem.py", text)
    copy_public(draft, "model_call.py", "model_new.py")
    problem = folder / PUBLIC / "problem.py"
    own = own_sizes(problem)
    asked = _read_sizes(sizes, own)
    chosen = {name: _shrunk(size, shrink) for name, size in own.items()} | asked
    with blaming(problem, f"with {_listed(chosen) or 'its own sizes'}"):
        reader, traced = _choose_mode(problem, chosen, reading, draft.notes)
        for name in own:  # A constant that shapes nothing, such as a clamp's bound, is no size.
            if name not in asked and chosen[name] != own[name]:
                with contextlib.suppress(Exception):  # The original value may not suit the shrunk sizes.
                    if reader.trace(chosen | {name: own[name]}).tensors == traced.tensors:
                        chosen[name] = own[name]
        factors = _scalars(reader, chosen, traced, reading.as_published)
    if traced.random_calls:
        _name_as_random(traced, reading, draft.notes)
    inputs = [
        name for name, each in traced.tensors.items() if each.direction != "output" and name != "init_seed"
    ]
    plain = {
        name: each.values for name, each in traced.tensors.items() if each.values and reading.as_published
    }
    given = plain | assignments(options.values, inputs, "values", "x=normal(0, 1)")
    _lay_out(draft, traced, {name: (chosen[name], axes) for name, axes in factors.items()}, given)
    _write_terms(draft, traced, chosen, list(factors), list(given))
    draft.description = options.description or _description(file.stem, text, traced, chosen)
    draft.put("reference.py", _REFERENCE.format(given=tuple(given)))
    draft.settings |= {"reference": "reference.py", "reference_takes": "torch_float64"}
    draft.settings |= {"assume": list(options.assume)} if options.assume else {}
    add_baseline(draft, reading.baseline or ("eager" if reading.as_published else "vendor"), _BASELINES)
    draft.cases = [DraftCase("performance", {name: chosen[name] for name in factors})]
    if reading.as_published:
        _keep_published_terms(draft, traced, options, PRECISIONS[reading.precision])
        resized = {name: size for name, size in chosen.items() if size != own[name]}
        save_differences(draft, _differences(reader, resized, options))
    else:
        for name, each in traced.tensors.items():
            if each.direction != "input" and each.dtype == "float32":
                draft.buffers[name].rtol = PRECISIONS[reading.precision]
        draft.notes.append(f"The sizes are {_listed(chosen) or 'written into its functions, and fixed'}.")
    return draft


def _choose_mode(
    problem: Path, sizes: Sizes, reading: ProblemOptions, notes: list[str]
) -> tuple[_Reader, TracedProblem]:
    reader = _Reader(
        problem, reading.mode or ("train" if reading.as_published else "eval"), reading.precision
    )
    traced = reader.trace(sizes)
    if traced.random_calls and reader.mode == "train" and not reading.mode:
        quiet = _Reader(problem, "eval", reading.precision)
        if (without := quiet.trace(sizes)).random_calls != traced.random_calls:
            notes.append("It is in eval mode, as its dropout is random in training.")
            return quiet, without
    return reader, traced


def _name_as_random(traced: TracedProblem, reading: ProblemOptions, notes: list[str]) -> None:
    cause = (
        f"Model.forward is random: it calls {' and '.join(each.strip('_') for each in traced.random_calls)}."
    )
    if not reading.as_published:
        raise TaskError(
            f"{cause} No kernel could be judged against it. Pass the random values in from get_inputs, or turn "
            "the dropout off."
        )
    notes.append(f"{cause} It will be refused unless its answer hardly depends on that.")


def _scalars(reader: _Reader, sizes: Sizes, traced: TracedProblem, as_published: bool) -> dict[str, _Axes]:
    """Return the sizes that become scalars. As published that is at most the batch, by which a case can shrink."""
    names = [name for name, size in sizes.items() if name not in traced.tensors and isinstance(size, int)]
    if as_published:
        leading = next(iter(traced.tensors.values())).shape[:1]
        fitting = [name for name in names if "batch" in name.lower() or (sizes[name],) == leading]
        names = sorted(fitting, key=lambda name: "batch" not in name.lower())[:1]
    steps = (7,) if as_published else (1, 7)
    return {name: axes for name in names if (axes := _axes_of(reader, sizes, name, traced, steps))}


def _lay_out(
    draft: Draft, traced: TracedProblem, scalars: dict[str, tuple[int, _Axes]], values: dict[str, str]
) -> None:
    parameters = []
    for name, each in traced.tensors.items():
        parameters.append(f"{'const ' * (each.direction == 'input')}{c_type(name, each.dtype)}* {name}")
        sized = [
            _axis(size, {scalar: value for scalar, (value, axes) in scalars.items() if (name, place) in axes})
            for place, size in enumerate(each.shape + each.strides)
        ]
        shape, strides = sized[: len(each.shape)], sized[len(each.shape) :]
        draft.buffers[name] = DraftBuffer(
            shape or ["1"],
            each.direction,
            values.get(name),
            static=each.is_static or None,
            strides=strides or None,
        )
    if all(each.is_static for each in traced.tensors.values() if each.direction != "output"):
        raise TaskError(
            "get_inputs returns no tensor, so the answer could be worked out once. Give it an input."
        )
    parameters += [
        f"{'int' if value < 2**31 else 'long long'} {name}" for name, (value, _) in scalars.items()
    ]
    draft.signature_text = f"__global__ void forward({', '.join(parameters)})"


def _write_terms(
    draft: Draft, traced: TracedProblem, sizes: Sizes, scalars: list[str], given: list[str]
) -> None:
    from kernel_mcp.drafting.importers.model_call import buffer_name

    replaced = [path for path in traced.terms["weights"] if buffer_name(path) in given]
    perturbed = [path for path in traced.terms["perturbed"] if path not in replaced]
    terms = (
        {"sizes": sizes, "scalars": scalars} | traced.terms | {"perturbed": perturbed, "replaced": replaced}
    )
    draft.put(f"{PUBLIC}/problem.json", json.dumps(terms, indent=1) + "\n")


def _keep_published_terms(
    draft: Draft, traced: TracedProblem, options: InitOptions, tolerance: float
) -> None:
    """Give the draft one fixed shape and KernelBench's tolerance, and a holdout of other values."""
    draft.settings |= {"reference_on": "device", "repair": True}
    draft.domain = span_of([draft.scored.scalars])
    other = {}
    for name, buffer in draft.buffers.items():
        if "float" not in traced.tensors[name].dtype:
            continue
        if buffer.direction != "input":
            buffer.atol, buffer.rtol = (
                tolerance if each is None else each for each in (options.atol, options.rtol)
            )
        if buffer.values in _OTHER_VALUES and not buffer.static:
            other[name] = _OTHER_VALUES[buffer.values]
    if other:
        draft.cases.append(
            DraftCase("holdout", draft.scored.scalars, other, reason="other values, of either sign")
        )


def _differences(reader: _Reader, resized: Sizes, options: InitOptions) -> Iterator[str]:
    """Yield how the task departs from what KernelBench checks by default."""
    if resized:
        yield f"It has other sizes: {_listed(resized)}."
    if reader.mode == "eval":
        yield "It is in eval mode, where KernelBench leaves a model in training."
    if reader.precision != "fp32":
        yield f"Its precision is {reader.precision}."
    published = PRECISIONS["fp32" if reader.precision == "tf32" else reader.precision]
    for name, asked in (("atol", options.atol), ("rtol", options.rtol)):
        if (used := PRECISIONS[reader.precision] if asked is None else asked) != published:
            yield f"Its {name} is {used:g}, in place of {published:g}."
    if options.values:
        yield f"It has other values: {'; '.join(options.values)}."


def _description(name: str, text: str, traced: TracedProblem, sizes: Sizes) -> str:
    terms = traced.terms
    words = {"fp32": WITHOUT_TF32, "tf32": "float32, with TF32 in convolutions"}
    precision = words.get(terms["precision"], terms["precision"])
    lines = [
        f"Model.forward of {name}, in {terms['mode']} mode and {precision}.",
        f"The baseline is PyTorch. The sizes are {_listed(sizes) or 'as written'}, whatever the file says, except "
        "that a scalar of the signature takes each case's value.",
        "In Python you may define `class ModelNew(nn.Module)` in place of `run`, with Model's constructor and forward "
        "arguments.",
    ]
    if terms["weights"]:
        lines.append(
            "The weights are the static inputs p_*. ModelNew is built under the same seed as Model (init_seed), so it "
            "has them if it creates its random parameters in the same order."
        )
    if terms["perturbed"]:
        lines.append(
            "Parameters that always start the same, such as a norm's ones and zeros, are given other values. Keep each "
            "as a parameter with its usual first value, and use it."
        )
    if changed := [name for name, each in traced.tensors.items() if each.direction == "inout"]:
        lines.append(f"A call also updates {', '.join(changed)}, as Model's does.")
    return "\n".join([*lines, "The problem follows. It is also the header problem.py.", "", text])


def _shrunk(size: Any, shrink: int) -> Any:
    if not isinstance(size, int):
        return type(size)(_shrunk(each, shrink) for each in size)
    return max(size // shrink, _SHRUNK_TO) if size >= _SHRUNK_FROM else size


def _read_sizes(entries: Sequence[str], own: Sizes) -> Sizes:
    found: Sizes = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        if name not in own:
            raise TaskError(f"The problem has no top-level size {show(name)}. {suggest(name, own)}")
        numbers = [part.strip() for part in text.strip("()[]").split(",")]
        count = 1 if isinstance(own[name], int) else len(own[name])
        if len(numbers) != count or not all(re.fullmatch(r"[0-9]{1,12}", number) for number in numbers):
            needed = "1 whole number" if count == 1 else f"{count} whole numbers"
            example = own[name] if isinstance(own[name], int) else ",".join(map(str, own[name]))
            raise TaskError(f"Cannot read {show(entry)}. {name} needs {needed}, such as {example}.")
        found[name] = int(numbers[0]) if isinstance(own[name], int) else type(own[name])(map(int, numbers))
    return found


def _is_size(value: object) -> bool:
    return all(type(each) is int for each in value) if isinstance(value, tuple | list) else type(value) is int


def _listed(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def own_sizes(problem: Path) -> Sizes:
    """Return the problem's top-level integers, and tuples of them, that are derived from no other name."""
    from kernel_mcp.drafting.importers.model_call import Problem, assigned_names

    with blaming(problem, "while loading"):
        names = Problem(problem, {}).names
    return {
        name: names[name]
        for statement in parse_python(problem).body
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        if not any(isinstance(node, ast.Name) for node in ast.walk(statement.value))
        for name in assigned_names(statement)
        if _is_size(names.get(name))
    }


def _axes_of(reader: _Reader, sizes: Sizes, name: str, traced: TracedProblem, steps: Sequence[int]) -> _Axes:
    """Return the axes and strides that are multiples of this size.

    The set is empty if the size shapes any of them in another way. The size then stays fixed.
    """

    def numbers(found: TracedProblem) -> dict[tuple[str, int], int]:
        tensors = found.tensors.items()
        return {(n, place): each for n, t in tensors for place, each in enumerate(t.shape + t.strides)}

    axes, size, before = set(), sizes[name], numbers(traced)
    for other in (size + step for step in steps):
        try:
            after = numbers(reader.trace(sizes | {name: other}))
        except Exception:  # The model allows only certain values, such as multiples of its heads.
            return set()
        if list(after) != list(before):
            return set()
        for axis in (axis for axis in before if before[axis] != after[axis]):
            # A small size of the parameters, such as a filter's, is the model's own and no scalar.
            if size <= 8 and axis[0].startswith("p_"):
                return set()
            if not size or before[axis] % size or after[axis] != before[axis] // size * other:
                return set()
            axes.add(axis)
    return axes


def _axis(size: int, factors: dict[str, int]) -> str:
    rest = size // math.prod(factors.values())
    return " * ".join([*([str(rest)] if rest > 1 or not factors else []), *factors])
