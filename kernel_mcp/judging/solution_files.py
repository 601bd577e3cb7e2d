"""Turns a FlashInfer or SOL-ExecBench solution file into a `python` candidate.

The candidate is a short main file that imports or builds the solution, and then the solution's own files, unchanged.
"""

import json
import posixpath
import re
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from harness.common.text import decode_text
from harness.sources import clean_source, split_files
from harness.task import Task
from harness.task.files import read_text
from kernel_mcp.errors import Refusal
from kernel_mcp.judging.libraries import header_folders, linker_flags, package_folder, require_package

_FOLDER = "solution"
_LARGEST_BYTES = 8 << 20
_UNITS = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LINKED = {"cudnn": ["-lcudnn"], "cublas": ["-lcublas", "-lcublasLt"]}
_OLD_STANDARD = re.compile(r"--?std=(?:c|gnu)\+\+1\w")
"""PyTorch's headers refuse a standard older than the one that its builder gives where none is named."""
_TORCH_ONLY_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")

_MAIN = """\
import sys
from pathlib import Path

import torch
from definition_call import as_run

folder = Path(__file__).with_name({folder!r})
{loading}
run = as_run(getattr(module, {function!r}), destination_passing={destination_passing})
"""
# FlashInfer imports the files as a package, and SOL-ExecBench from their own folder.
_IMPORT = """\
sys.path.insert(0, str(folder))
for name in [name for name in sys.modules if name.partition(".")[0] == folder.name]:
    del sys.modules[name]  # The package would keep the modules of an earlier import.
module = __import__({module!r}, fromlist=["*"])"""
_BUILD = """\
from torch.utils.cpp_extension import CUDA_HOME, load

module = load(
    "solution_module",
    [str(folder / name) for name in {units!r}],
    extra_cflags={cflags!r},
    extra_cuda_cflags={cuda_cflags!r},
    extra_ldflags=[*{ld_flags!r}, f"-L{{CUDA_HOME}}/lib64/stubs"],
    extra_include_paths=[str(folder), *{headers!r}],
    with_cuda={with_cuda},
    is_python_module={is_torch},
)"""
_OPEN_WITH_TVM = """
import tvm_ffi

module = tvm_ffi.load_module(module)"""


class _Options(BaseModel):
    """SOL-ExecBench's `compile_options`, with its defaults for a key that is left out."""

    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class _Spec(BaseModel):
    entry_point: str = Field(pattern=r"^[^:]+::\w+$")
    language: str | None = None
    """FlashInfer's. SOL-ExecBench has `languages`."""
    languages: list[str] = []
    dependencies: list[str] | None = None
    binding: Literal["torch", "tvm-ffi"] | None = None
    destination_passing_style: bool = True
    compile_options: _Options | None = None


class _Source(BaseModel):
    path: str
    content: str | None = None


class _SolutionFile(BaseModel):
    spec: _Spec
    sources: list[_Source] = Field(min_length=1)


def read_solution_file(file: Path) -> dict[str, Any] | None:
    """Return a solution file's fields, or None for JSON of another kind, such as a definition."""
    try:
        with file.open("rb") as opened:
            text = decode_text(opened.read(_LARGEST_BYTES))
        fields = json.loads(text) if '"definition"' in text or '"entry_point"' in text else None
    except OSError as error:
        raise Refusal(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{file} is not valid JSON of up to {_LARGEST_BYTES >> 20} MiB: {error}.") from None
    if not isinstance(fields, dict):
        return None
    if isinstance(fields.get("definition"), str):
        return fields if {"spec", "sources"} & {*fields} else None
    if {"spec", "sources"} <= {*fields}:
        raise Refusal(f'{file} was passed over, as it names no task. Add "definition": "NAME".')
    return None


def source_paths(fields: dict[str, Any]) -> list[str]:
    """Return the paths of a solution's sources, as far as its fields can be read."""
    sources = fields["sources"] if isinstance(fields.get("sources"), list) else []
    return [str(each.get("path")).replace("\\", "/") for each in sources if isinstance(each, dict)]


def as_candidate(fields: dict[str, Any], beside: Path, task: Task) -> str:
    """Return the candidate's source. A source with no `content` is read from `beside` the solution file.

    Raises `NotInstalled` if its language is not, and another `HarnessError` if the file is at fault.
    """
    try:
        solution = _SolutionFile.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal(f"In its JSON, {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    spec, files = solution.spec, {}
    for source in solution.sources:
        if (path := _inside(source.path)) in files:
            raise Refusal(f"It has two sources at {path}. Keep one.")
        files[path] = read_text(beside / path) if source.content is None else source.content
    written, function = spec.entry_point.split("::")
    if (entry := _inside(written)) not in files:
        raise Refusal(f"Its entry point is in {entry}, which is not among its sources.")
    languages = [name.strip().lower() for name in (*spec.languages, spec.language) if name]
    for language in languages:
        require_package(language)
    if entry.suffix == ".py":
        loading = _IMPORT.format(module=".".join((_FOLDER, *entry.with_suffix("").parts)))
    else:
        loading = _building(spec, languages, [str(path) for path in files if path.suffix in _UNITS], task)
    main = _MAIN.format(
        folder=_FOLDER, loading=loading, function=function, destination_passing=spec.destination_passing_style
    )
    text = clean_source(main + "".join(f"# @file {_FOLDER}/{path}\n{text}\n" for path, text in files.items()))
    if len(split_files(text)) != len(files) + 1:
        raise Refusal(
            "One of its sources has no suffix, or holds an `@file` line. Rename or edit that source."
        )
    return text


def _inside(written: str) -> PurePosixPath:
    path = PurePosixPath(posixpath.normpath(written.replace("\\", "/")))
    if path.is_absolute() or ".." in path.parts or not written.isprintable():
        raise Refusal(f"The path {written[:100]!r} leads out of the solution. Give a plain relative one.")
    return path


def _building(spec: _Spec, languages: list[str], units: list[str], task: Task) -> str:
    """Return the lines that build C++ sources with the flags that their own benchmark gives them."""
    if not units:
        raise Refusal(f"It has no source to compile. Their names must end in {', '.join(_UNITS)}.")
    options = spec.compile_options or _Options(cuda_cflags=[], ld_flags=[])
    libraries = dict.fromkeys([*languages, *(name.lower() for name in spec.dependencies or ())])
    headers = [folder for name in libraries for folder in header_folders(name, task.include_dirs)]
    ld_flags = [*options.ld_flags, *(flag for name in libraries for flag in _LINKED.get(name, ()))]
    cflags, cuda_cflags = (
        [flag for flag in flags if not _OLD_STANDARD.fullmatch(flag)]
        for flags in (options.cflags, options.cuda_cflags)
    )
    has_cuda = any(name.endswith(".cu") for name in units)
    is_torch = spec.binding == "torch" or (spec.binding is None and spec.language is None)
    if not is_torch:  # PyTorch builds it all the same, as only its builds are kept from one jail to the next.
        tvm = package_folder("tvm-ffi")
        headers.append(str(tvm / "include"))
        ld_flags += [f"-L{tvm}/lib", f"-Wl,-rpath,{tvm}/lib", "-ltvm_ffi", *["-lcuda", "-lcublas"] * has_cuda]
        cflags = ["-O2", *cflags]
        cuda_cflags = ["-O2", *(f"-U__CUDA_NO_{name}__" for name in _TORCH_ONLY_MACROS), *cuda_cflags]
    lines = _BUILD.format(
        units=units,
        cflags=cflags,
        cuda_cflags=cuda_cflags,
        ld_flags=[each for flag in ld_flags for each in linker_flags(flag)],
        headers=headers,
        with_cuda=has_cuda or spec.language != "cpp",
        is_torch=is_torch,
    )
    return lines if is_torch else lines + _OPEN_WITH_TVM
