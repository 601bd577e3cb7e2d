"""Makes a Triton or PyTorch function a draft's starting kernel."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.sources import C_TYPES, element_type_of
from harness.task.signature import parse_signature
from kernel_mcp.drafting.arrays import EXPECTED, find_arrays
from kernel_mcp.drafting.c_signature import extra_scalars, scalar_type
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.options import InitOptions, SourceFile, assignments, read_scalars
from kernel_mcp.drafting.python_cutting import cut_module, find_function, imported_modules, parse_module
from kernel_mcp.drafting.stated_types import read_stated_types

_NEEDS_A_GPU = {"triton", "cupy"}
_RETURNED = "out"


@dataclass(frozen=True)
class EntryCall:
    """A function in a cut file, and how a task calls it."""

    file: SourceFile
    name: str
    taken: list[str]
    """The task's buffers and scalars that its call needs."""
    call: str
    returned: list[str]
    """The outputs that it returns."""
    written: list[str]
    """Those that it writes in place."""

    def as_function(self, name: str) -> str:
        """Return the file with a function of this name, which calls the entry as a task would."""
        own = f"_{name} = {name}\n\n\n" if name == self.name else ""
        lines = [f"{'return ' * bool(self.returned)}{'_' * bool(own)}{self.call}"]
        if name == "reference" and self.written:
            results = [*self.returned, *self.written]
            lines = [lines[0].replace("return", f"{', '.join(self.returned)} =", 1)]
            lines.append(f"return dict({', '.join(f'{each}={each}' for each in results)})")
        body = "".join(f"    {line}\n" for line in lines)
        return f"{self.file.text}\n\n{own}def {name}({', '.join(self.taken)}):\n{body}"


def start_python_draft(options: InitOptions, file: SourceFile, folder: Path) -> tuple[Draft, EntryCall]:
    """Return a draft whose starting kernel is a function of `file`."""
    if (
        options.kernel_name
        or options.launch
        or options.defines
        or options.setup
        or options.compile_options
        or options.sources
    ):
        raise TaskError(
            "--kernel, --launch, -D, --with, --options and --setup are for CUDA. Give a Python function with --entry."
        )
    function = find_function(file, options.entry or "run")
    if any(
        re.search(r"\bjit\b", ast.unparse(each)) and "triton" in file.text for each in function.decorator_list
    ):
        raise TaskError(
            f"{function.name} is a Triton kernel. Give --entry the Python function that launches it."
        )
    own = _parameters(function)
    binds = assignments(options.binds, own, "a bound value", "causal=True")
    text = options.signature or _signature(function, own, binds, options)
    draft = Draft(folder, "", text, {"reference": "reference.py", "initial": "initial.py"})
    draft.choice, signature = Choice(entry=function.name, binds=binds), draft.signature
    known = signature.argument_names
    if missing := [
        name for name, has_default in own.items() if not (has_default or name in (*known, *binds))
    ]:
        raise TaskError(
            f"Say what {function.name} takes as {', '.join(missing)}: a tensor with --shape {missing[0]}=AXIS,AXIS or "
            f"--data, a number with --case {missing[0]}=VALUE, or anything else with --bind {missing[0]}=EXPRESSION."
        )
    used = re.findall(r"\w+", " ".join(binds.values()))
    positional = [each.arg for each in function.args.posonlyargs]
    passed = {name: binds.get(name, name) for name in own if name in (*known, *binds)}
    arguments = ", ".join(
        value if name in positional else f"{name}={value}" for name, value in passed.items()
    )
    outputs = [name for name, each in signature.pointers.items() if not each.is_const]
    entry = EntryCall(
        cut_module(file, [function.name, *used]),
        function.name,
        [name for name in known if name in (*own, *used)],
        f"{function.name}({arguments})",
        [name for name in outputs if name not in own],
        [name for name in outputs if name in own],
    )
    draft.put("initial.py", entry.as_function("run") + _siblings(entry.file))
    comment = ast.get_docstring(function) or ast.get_docstring(parse_module(file)) or ""
    draft.description = (
        options.description or " ".join(comment.split())[:600] or f"What {function.name} computes."
    )
    return draft, entry


def own_reference(entry: EntryCall, options: InitOptions) -> SourceFile:
    """Return the entry as its own reference, which then runs on the CPU."""
    on_gpu = _NEEDS_A_GPU & {*imported_modules(parse_module(entry.file))} or "load_inline" in entry.file.text
    if on_gpu or {*entry.written} - {*options.inouts}:
        raise TaskError(
            f"{entry.name} cannot be its own reference, which runs on the CPU and returns its outputs. Give one in "
            "PyTorch or NumPy, as in --reference FILE.py::NAME, or the saved outputs with --data."
        )
    return SourceFile(
        entry.file.name,
        "import torch\n" * ("torch" not in entry.file.text) + entry.as_function("reference"),
        entry.file.folder,
    )


def named_reference(file: SourceFile, name: str, draft: Draft) -> SourceFile:
    """Return a file's function as a reference. Parameters that have other names get the inputs in their order."""
    own, signature = _parameters(find_function(file, name)), draft.signature
    known = [each.name for each in signature.parameters]
    needed = [each for each, has_default in own.items() if each in known or not has_default]
    odd = [each for each in needed if each not in known]
    free = [each for each, pointer in signature.pointers.items() if pointer.is_const and each not in own]
    if odd and len(odd) != len(free):
        raise TaskError(f"The reference {name} takes {', '.join(odd)}, but the task has {', '.join(known)}.")
    given = {each: each for each in needed} | dict(zip(odd, free, strict=False))
    if odd:
        draft.notes.append(
            f"In {name}, going by their order, {', '.join(f'{each} is {given[each]}' for each in odd)}."
        )
    cut = cut_module(file, [name, "generate", "canonicalize", "torch"])
    call = f"{name}({', '.join(f'{key}={value}' for key, value in given.items())})"
    entry = EntryCall(cut, name, list(given.values()), call, [_RETURNED], [])
    return SourceFile(file.name, entry.as_function("reference"), file.folder)


def _parameters(function: ast.FunctionDef) -> dict[str, bool]:
    """Return whether each parameter has a default."""
    arguments = function.args
    leading = [*arguments.posonlyargs, *arguments.args]
    found = {
        each.arg: number >= len(leading) - len(arguments.defaults) for number, each in enumerate(leading)
    }
    return found | {
        each.arg: bool(value) for each, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    }


def _signature(
    function: ast.FunctionDef, own: dict[str, bool], binds: dict[str, str], options: InitOptions
) -> str:
    """Write the signature from the options, since a Python function states no types."""
    stated = read_stated_types(options.types)
    tensors = _keys((*options.shapes, *options.values, *options.types, *options.outputs, *options.inouts))
    numbers = {n: v for case in options.cases for n, v in read_scalars(case, _keys(case.split(","))).items()}
    in_place = [name for name in (*options.outputs, *options.inouts) if name in own]
    returned = [name for name in dict.fromkeys((*_keys(options.outputs), *tensors)) if name not in own]
    returned = returned or [_RETURNED + "_" * (_RETURNED in own)] * (not in_place)
    names = [name for name in (*own, *returned) if name not in binds]
    guess = parse_signature(f"void f({', '.join(f'float* {name}' for name in names)})")
    arrays = {name.removesuffix(EXPECTED): each for name, each in find_arrays(options.data, guess).items()}
    parameters, first = [], ""
    for name in names:
        if name in (*tensors, *returned) or (name in arrays and arrays[name].shape and name not in numbers):
            from_data = arrays[name].dtype if name in arrays and name not in returned else None
            c_type = _c_type(
                name, stated.get(name) or from_data or (first if name in returned else "") or "float"
            )
            first = first or c_type
            parameters.append(f"{'const ' * (name not in (*in_place, *returned))}{c_type}* {name}")
        elif name in numbers or name in arrays:
            c_type = scalar_type(numbers[name]) if name in numbers else _c_type(name, arrays[name].dtype)
            parameters.append(f"{c_type} {name}")
    scalars = extra_scalars(options, [each.rpartition(" ")[2] for each in parameters])
    parameters += [f"{c_type} {name}" for name, c_type in scalars.items()]
    return f"__global__ void {function.name}({', '.join(parameters)})"


def _keys(entries: Sequence[str]) -> list[str]:
    return [entry.partition("=")[0].strip() for entry in entries]


def _c_type(name: str, written: str) -> str:
    dtype = written.removeprefix("torch.")
    if dtype in ELEMENT_TYPES:
        usual = (each for each in C_TYPES if each.startswith("__") or each.endswith("_t"))
        return next(each for each in (*usual, *C_TYPES) if C_TYPES[each] == dtype)
    if not element_type_of(written):
        raise TaskError(f"{name} cannot hold {written}. Choose from {', '.join(ELEMENT_TYPES)}.")
    return written


def _siblings(file: SourceFile) -> str:
    """Return the modules that a file imports from its own folder, as further files of a candidate."""
    found: dict[str, SourceFile] = {}
    pending = list(imported_modules(parse_module(file)))
    while pending and file.folder:
        name = f"{pending.pop()}.py"
        if name not in found and (file.folder / name).is_file():
            found[name] = SourceFile.read(file.folder / name)
            pending += imported_modules(parse_module(found[name]))
    return "".join(f"\n\n# @file {name}\n{each.text}" for name, each in found.items())
