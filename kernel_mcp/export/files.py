"""The files of an export. Of the agent's text, only the kernel's own source is among them."""

import base64
import json
import textwrap
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from harness.model.artifact import Artifact
from harness.model.errors import HarnessError
from harness.sources import read_rule
from harness.task import Task
from harness.task.signature import Parameter, parse_signature
from kernel_mcp.export.expressions import Cpp, Python
from kernel_mcp.export.scope import export_scope
from kernel_mcp.export.steps import read_steps

_CPP_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float32": "float",
    "float64": "double",
    "int64": "long long",
    "uint64": "unsigned long long",
} | {f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32)}


def export_files(
    name: str,
    task: Task,
    artifacts: Sequence[Artifact],
    provenance: Sequence[str],
    sizes: Sequence[str] = (),
    *,
    any_size: bool = False,
) -> dict[str, bytes]:
    """Return the contents of an export's files, by path.

    `artifacts` are builds of one source, with the judged architecture's first. `name` must be an identifier.
    `sizes` are conditions to require beside the task's own. With `any_size`, a call outside the task's domain
    only warns.
    """
    judged = artifacts[0]
    rule = read_rule(judged.source)
    steps = read_steps(task, rule, judged)
    for other in artifacts[1:]:
        if read_steps(task, rule, other) != steps:
            raise HarnessError(f"The kernels take other parameters on {other.arch}. Leave that --arch out.")
    data: dict[str, Any] = template_data(name, task, provenance, sizes, any_size=any_size) | {
        "workspaces": rule.workspaces,
        "steps": steps,
        "cubins": {each.arch: [each.cubin, *([each.tile.cubin] if each.tile else [])] for each in artifacts},
        "options": [
            option
            for option in judged.options
            if option.startswith(("--std", "--enable")) or option in rule.options
        ],
        "runtime": runtime_text(Path(__file__).with_name("runtime.py")),
    }
    if judged.has_globals and not judged.tile:
        data["remarks"].append("The kernel has global variables, so do not run it on two streams at once.")
    templates = {
        f"{name}_kernel.py": "module.py",
        f"{name}_operator.py": "operator.py",
        f"{name}_launcher.h": "launcher.h",
        f"{name}_launcher.cu": "launcher.cu",
    }
    return render(templates, data) | {f"{name}_kernel.cu": judged.source.encode()} | header_files(task)


def runtime_text(module: Path) -> str:
    """Return the text of one of our modules, less its docstring."""
    return module.read_text(encoding="utf-8").split('"""\n', 1)[1].strip()


def template_data(
    name: str, task: Task, provenance: Sequence[str], sizes: Sequence[str], *, any_size: bool
) -> dict[str, Any]:
    """Return what the templates need to describe and check a call, whatever the winner's language."""
    signature = parse_signature(task.signature)
    types = {name: each.dtype for name, each in signature.scalars.items()}
    huge = {name for case in task.cases for name, value in case.scalars.items() if value >= 1 << 63}
    buffers = {buffer.name: buffer for buffer in task.cases[0].buffers}
    scope = export_scope(task, sizes, any_size=any_size)
    # A range is tested in the scalar's own type, so that a large seed is never refused for its top bit.
    unsigned = {name for name, dtype in types.items() if dtype == "uint64"}
    remarks = [
        f"It is good for {scope.good_for}.",
        *provenance,
        *(f"{b.name} needs {b.padding} readable bytes after its end." for b in buffers.values() if b.padding),
    ]
    return {
        "name": name,
        "remarks": [line for remark in remarks for line in textwrap.wrap(remark, 108)],
        "parameters": signature.parameters,
        "buffers": buffers,
        "shapes": task.shapes,
        "views": task.views,
        "torch_runtime": runtime_text(Path(__file__).with_name("torch_runtime.py")),
        "axes": {
            scalar: [
                (b, shape.index(scalar), len(shape)) for b, shape in task.shapes.items() if scalar in shape
            ]
            for scalar in types
        },
        "scope": scope,
        "headers": [f"include/{number}" for number in range(len(task.include_dirs))],
        "py": Python(types, huge),
        "cpp": Cpp(types, huge),
        "cpp_exact": Cpp(types, unsigned),
        "cpp_types": _CPP_TYPES,
        "cpp_type": _cpp_type,
        "export": None,  # A winner with host code has its `HostExport` here.
    }


def _cpp_type(parameter: Parameter) -> str:
    """Return a launcher's type for a scalar or a pointee. It is `void` for all but numbers, so any pointer fits."""
    is_untyped = parameter.item or parameter.declared
    return "void" if is_untyped else _CPP_TYPES[parameter.dtype]


def render(templates: Mapping[str, str], data: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the contents of files, given the name of each one's template."""
    environment = _environment(data.get("py"), data.get("cpp"))
    return {
        file: environment.get_template(f"{source}.jinja").render(data).encode()
        for file, source in templates.items()
    }


def header_files(task: Task) -> dict[str, bytes]:
    """Return the contents of the task's headers, by their paths in an export."""
    return {
        f"include/{number}/{path.relative_to(folder)}": path.read_bytes()
        for number, folder in enumerate(task.include_dirs)
        for path in folder.rglob("*")
        if path.is_file()
    }


def _environment(python: object, cpp: object) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters |= {
        "py": python,
        "cpp": cpp,
        "quoted": json.dumps,
        "base64_lines": _base64_lines,
        "words": _words,
    }
    return made


def _base64_lines(cubin: bytes) -> list[str]:
    text = base64.b64encode(zlib.compress(cubin, 9)).decode()
    return [text[start : start + 100] for start in range(0, len(text), 100)]


def _words(cubin: bytes) -> list[str]:
    """Write a cubin as lines of 64-bit numbers, which also aligns it."""
    words = [f"{int.from_bytes(cubin[start : start + 8], 'little'):#x}," for start in range(0, len(cubin), 8)]
    return ["".join(words[start : start + 6]) for start in range(0, len(words), 6)]
