"""Builds a PyTorch extension without the headers that it does not use.

`torch/extension.h` declares every operator, `torch::nn`, the JIT and more, and nvcc parses all of that three times.
So each unit gets its own copies of PyTorch's umbrella headers, less the `#include` lines of what it does not name.
Its text is unchanged, nothing is added, and all overloads of an operator stand in one header. A unit that lacks
something therefore does not turn into another program. It fails to build or to load, and is built again as usual.
"""

import ctypes
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

RECIPE = "build.ninja"
_API = "torch/csrc/api/include"
_FLAGS = {"compile": "cflags", "cuda_compile": "cuda_cflags"}
_UNIT = re.compile(r"^build ([\w.-]+): (compile|cuda_compile) ([^$\n]+)$", re.MULTILINE)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"].*\n?', re.MULTILINE)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|ifn?def|elif)\b((?:.*\\\n)*.*)", re.MULTILINE)
_OPERATOR = re.compile(r"ATen/ops/(\w+?)(?:_native)?\.h")
_VARIANT = re.compile(r"(?:_|_symint)*(?:_outf?)?$")
"""How the names differ that share an operator's header."""
_FRONT_END = "autograd|data|fft|jit|nested|nn|optim|serialize|sparse|special|utils"
_NAMES_FRONT_END = re.compile(
    rf"(?:torch\s*::|namespace)\s*(?:{_FRONT_END}|python)\b|\b(?:{_FRONT_END})\s*::"
)
_NAMES_PYTHON = re.compile(r"\b(?:py|pybind11|PYBIND11_\w+|THP\w+)\b")
_NAMES_DISPATCHER = re.compile(r"\b(?:TORCH_LIBRARY\w*|Dispatcher|RegisterOperators)\b")


def build_leanly(folder: Path, made: Path, headers: Path, run_ninja: Callable[[], object]) -> None:
    """Build the library `made` from a folder's recipe. `headers` are PyTorch's. Any error is the usual build's."""
    recipe = (folder / RECIPE).read_text()
    lean = dict(_lean_units(folder, recipe, headers))
    try:
        while lean:
            (folder / RECIPE).write_text(_UNIT.sub(lambda unit: unit[0] + lean.get(unit[1], ""), recipe))
            try:
                run_ninja()
                ctypes.CDLL(str(made))  # The linker lets an inline function pass that was only declared.
            except (RuntimeError, OSError) as error:
                units = {name for name, _, _ in _UNIT.findall(recipe)}
                failed = units & set(" ".join(re.findall(r"FAILED: (.*)", str(error))).split())
                if failed and failed.isdisjoint(lean):
                    raise
                for name in failed & lean.keys() or [*lean]:
                    del lean[name]
            else:
                return
    finally:
        (folder / RECIPE).write_text(recipe)
    run_ninja()


def _lean_units(folder: Path, recipe: str, headers: Path) -> Iterator[tuple[str, str]]:
    """Write the headers of each unit that can do with fewer, and yield its object with the line that selects them."""
    variables = dict(re.findall(r"^(\w+) = (.*)", recipe, re.MULTILINE))
    for name, rule, source in _UNIT.findall(recipe):
        flags, own = _FLAGS[rule], f"lean-{name}"
        try:
            text = _own_text(Path(source), _header_folders(folder, shlex.split(variables[flags])))
            copies = lean_copies(text, rule == "cuda_compile", headers)
        except (OSError, ValueError, KeyError):  # This PyTorch is laid out otherwise.
            continue
        for header, content in copies.items():
            (folder / own / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / own / header).write_text(content)
        if copies:
            first = f"-isystem {own} -isystem {own}/{_API} -DAT_PER_OPERATOR_HEADERS"
            yield name, f"\n  {flags} = {first} ${flags}"


def texts_within(home: Path, folder: Path) -> list[str]:
    """Return the text of each unit of a folder's recipe, with that of the headers which it finds under `home`."""
    recipe = (folder / RECIPE).read_text()
    places = [each for each in _header_folders(folder, recipe.split()) if each.is_relative_to(home)]
    sources = re.findall(r"^build \S+: (?:cuda_)?compile (.+)", recipe, re.MULTILINE)
    return [_own_text(Path(re.sub(r"\$(.)", r"\1", source)), places) for source in sources]


def _header_folders(folder: Path, flags: Sequence[str]) -> list[Path]:
    named = [flag[2:] for flag in flags if flag.startswith("-I")]
    return [folder / name for name in (*named, *os.environ.get("CPATH", "").split(os.pathsep)) if name]


def _own_text(source: Path, places: Sequence[Path]) -> str:
    """Return a unit's text, with that of the headers that it reaches, beside it or in these folders."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        if (path := waiting.pop().resolve()) not in texts and path.is_file():
            texts[path] = path.read_text(errors="replace")
            waiting += [at / name for name in _INCLUDE.findall(texts[path]) for at in (path.parent, *places)]
    return "\n".join(texts.values())


def lean_copies(text: str, is_cuda: bool, headers: Path) -> dict[str, str]:
    """Return the umbrella headers for a unit with this text, by path, or none if it may need them whole."""
    included = set(_INCLUDE.findall(text))
    # nvcc always includes <math.h> and <stdlib.h>. For g++, Python.h does, and `abs(0.5)` depends on that.
    is_whole = not is_cuda and "torch/extension.h" not in included
    if is_whole or _NAMES_FRONT_END.search(text) or _tests_a_macro(text):
        return {}
    words = set(re.findall(r"\w+", text))
    unused = {f"torch/{part}.h" for part in _FRONT_END.split("|")} | {"torch/nn/module.h"}
    if "native" not in words:
        unused.add("ATen/NativeFunctions.h")
    has_bindings = not is_cuda or _NAMES_PYTHON.search(text)
    if not has_bindings and not _NAMES_DISPATCHER.search(text):
        unused.add("torch/library.h")

    umbrellas = ["ATen/ATen.h", "ATen/Functions.h", "ATen/NativeFunctions.h"]
    umbrellas += [f"{_API}/torch/{name}.h" for name in ("all", "types", "python")]
    whole = {name: (headers / name).read_text() for name in umbrellas}
    # Besides the list of operators, Functions.h has a few functions that call some.
    words |= set(re.findall(r"at::(\w+)\(", whole["ATen/Functions.h"]))
    operators = words | {_VARIANT.sub("", word) for word in words} | {word.strip("_") for word in words}

    def if_used(line: re.Match[str]) -> str:
        operator = _OPERATOR.fullmatch(line[1])
        return line[0] * (operator[1] in operators if operator else line[1] not in unused)

    # Besides its #include lines, python.h only binds torch::nn's modules.
    bindings = _INCLUDE.finditer(whole[python := f"{_API}/torch/python.h"])
    kept = [
        line[0] for line in bindings if has_bindings or line[1].endswith(("/types.h", "/python_headers.h"))
    ]
    whole[python] = "".join(kept)
    return {name: _INCLUDE.sub(if_used, content) for name, content in whole.items()}


def _tests_a_macro(text: str) -> bool:
    """Return whether an `#if` asks about a name that may come from a header, and not from the compiler."""
    names = re.findall(r"\b[A-Za-z]\w*", re.sub(r"//.*", "", "\n".join(_CONDITION.findall(text))))
    return any(name != "defined" for name in names)
