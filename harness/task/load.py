"""Reads a task folder, and refuses a broken one with the file, the key and the fix."""

from __future__ import annotations

import math
import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from harness.model.artifact import LANGUAGES, Language
from harness.model.errors import TaskError
from harness.task.benchmark import read_benchmark
from harness.task.cases import CaseReader, read_buffers, read_expression
from harness.task.domain import Domain, ends_of, read_domain, span_of
from harness.task.files import absolute, find_inside, read_text
from harness.task.model import Case, ReferenceTakes, Task
from harness.task.python_source import parse_python, top_level_names
from harness.task.repairs import with_device_keys
from harness.task.signature import Signature, parse_signature
from harness.task.table import Table, located, show
from harness.task.vendor import read_vendor

TASK_FILE = "task.toml"
SCHEMA_VERSION = 1
MAX_CASES = 256

_OPTIONS = (
    "schema_version",
    "vendor",
    "flops",
    "include_dirs",
    "cache",
    "allow_fast_math",
    "launch_timeout_s",
    "assume",
    "reference_takes",
    "reference_on",
    "repair",
    "languages",
    "libraries",
)
_SETTINGS = ("description", "signature", "reference", "initial", *_OPTIONS)
TASK_KEYS = (*_SETTINGS, "benchmark", "origin", "domain", "buffers", "cases")
_BELOW_A_HEADING = "is below a [heading], so TOML puts it in that table. Move it to the top."
_CACHES: tuple[Literal["cold", "warm"], ...] = ("cold", "warm")
_LIBRARIES: tuple[Literal["allow", "forbid"], ...] = ("allow", "forbid")
_REFERENCE_TAKES: tuple[ReferenceTakes, ...] = ("numpy", "numpy_float64", "torch", "torch_float64")


def load_task(folder: Path) -> Task:
    """Read and check the task in `folder`, which may also be the path of its task.toml.

    An error's text may describe a holdout case.
    """
    folder = absolute(folder)
    try:
        if folder.name == TASK_FILE and folder.is_file():
            folder = folder.parent
        if not folder.is_dir():
            raise TaskError(f"{folder} is not a folder. A task is a folder that holds a {TASK_FILE}.")
    except OSError as error:
        raise TaskError(f"Cannot read {folder}: {error.strerror}.") from None
    with located(str(folder)):
        path = find_inside(folder, TASK_FILE)
    with located(str(path)):
        table = parse_toml(read_text(path))
        return with_device_keys(_read_task(folder, table), table)


def parse_toml(text: str) -> Table:
    """Parse task.toml's text. A syntax error becomes a TaskError with a hint at the fix."""
    try:
        return Table(tomllib.loads(text))
    except RecursionError:
        raise TaskError("is nested too deeply. A task needs three levels at most.") from None
    except ValueError as error:
        raise TaskError(f"is not valid TOML: {str(error)[:200]}.{_toml_hint(text, str(error))}") from None


def _toml_hint(text: str, error: str) -> str:
    number = re.search(r"at line (\d+), column \d+\)$", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    hints = (
        (r"[\u2018\u2019\u201c\u201d]", "Replace the typographic quotes with plain ones."),
        (
            r"[\u00a0\u200b\u202f\u3000\ufeff]",
            "Replace the invisible or non-breaking space with a plain one.",
        ),
        (r'"[^"\']*(extern |file\()"', "Put text that holds double quotes in single quotes."),
        (r"\\", "In double quotes a backslash starts an escape: separate folders with /."),
        (r"=\s*(True|False)", "Write true and false in lower case."),
        (
            r"^\s*[\w.]+\s*=\s*[\[(]?-?[\d_.]+\s*(\.\.|to\b|[-,;:\u2013])\s*-?\d",
            "Write a range as [1, 4096], and a number with no comma in it.",
        ),
        (r"=\s*\{[^}]*$", "A { ... } table must be on one line."),
        (r"[=\[]\s*[A-Za-z]", "Put names, expressions and other text in quotes."),
    )
    hint = next((hint for pattern, hint in hints if re.search(pattern, line[:1000])), "")
    return f" The line is {show(line.strip())}. {hint}".rstrip()


def _read_task(folder: Path, table: Table) -> Task:
    _check_keys(table)
    signature_text = table.text("signature")
    with located("signature"):
        signature = parse_signature(signature_text)
    reference = _source_file(folder, table, "reference", (".cu", ".py"))
    initial = _source_file(folder, table, "initial", (".cu", ".py"))
    python = reference if reference and reference.suffix == ".py" else None
    if "reference_takes" in table and not python:
        raise table.error("reference_takes", "is for a Python reference. Remove it.")
    with located("reference"):
        has_generate = python is not None and _defines_generate(python)
        reference_source = _kernel_source(reference) if reference and not python else None
    with located("initial"):
        initial_source = _kernel_source(initial) if initial else None
    vendor_file = _source_file(folder, table, "vendor", (".py", ".cu"))
    with located("vendor"):
        vendor = read_vendor(vendor_file) if vendor_file else None
        if vendor and vendor.source is not None and not initial:
            raise TaskError(f"{vendor.file.name} is written as a candidate, so name it as `initial` instead.")

    declared = read_buffers(table.table("buffers"), signature)
    if not any(each.buffer.is_written for each in declared.values()):
        raise table.error(
            "buffers", 'none is an output. Add direction = "output" to those the kernel writes.'
        )
    inputs = [each.buffer for each in declared.values() if each.buffer.is_read]
    if inputs and all(buffer.static for buffer in inputs):
        raise table.error(
            "buffers",
            "every input is static, so host code could work the answer out once. Remove a `static`.",
        )
    conditions = table.texts("assume", most=64)
    with located("assume"):
        assume = tuple(read_expression(condition, signature) for condition in conditions)
    with located("flops"):
        flops = read_expression(table.items["flops"], signature) if "flops" in table else None
    reader = CaseReader(folder, signature, declared, assume, flops, has_generate, reference is None)
    cases = tuple(reader.read(case, index) for index, case in enumerate(_case_tables(table, signature)))
    if not any(case.purpose == "performance" for case in cases):
        raise table.error("cases", 'none has purpose = "performance", so nothing could be scored. Add one.')

    data_files = tuple(sorted(reader.data_files))
    return Task(
        name=folder.name,
        folder=folder,
        description=table.text("description"),
        signature=signature_text,
        kernel_name=signature.kernel_name,
        reference=reference,
        reference_source=reference_source,
        reference_takes=table.choice("reference_takes", _REFERENCE_TAKES),
        has_generate=has_generate,
        initial=initial,
        initial_source=initial_source,
        vendor=vendor,
        cases=cases,
        shapes={name: each.stored_shape for name, each in declared.items()},
        views={name: (each.shape, each.strides) for name, each in declared.items() if each.strides},
        cache=table.choice("cache", _CACHES),
        allow_fast_math=table.flag("allow_fast_math", True),
        launch_timeout_s=table.number("launch_timeout_s", 10, 0.01, 3600),
        assume=assume,
        include_dirs=_include_dirs(
            folder, table, private=(folder / TASK_FILE, *filter(None, [reference]), *data_files)
        ),
        data_files=data_files,
        domain=_domain(table, signature, cases) if "domain" in table else None,
        languages=_languages(table) if "languages" in table else LANGUAGES,
        libraries=table.choice("libraries", _LIBRARIES),
        benchmark=read_benchmark(table.table("benchmark"), len(cases)) if "benchmark" in table else None,
        origin=_origin(table.table("origin")) if "origin" in table else None,
    )


def _origin(table: Table) -> dict[str, Any]:
    """Return `[origin]`. The commands that use its other keys check them."""
    table.require("file", '"src/scale.cu"')
    return table.items | {"file": table.text("file")}


def _languages(table: Table) -> tuple[Language, ...]:
    named = table.texts("languages", most=16)
    if not named or set(named) - set(LANGUAGES):
        raise table.error("languages", f"is {show(list(named))}. List one or more of {', '.join(LANGUAGES)}.")
    return tuple(language for language in LANGUAGES if language in named)


def _domain(table: Table, signature: Signature, cases: tuple[Case, ...]) -> Domain:
    """Return the stated domain, widened to hold the visible cases. Refuse a holdout that lies outside it."""
    given = table.table("domain")
    for key in _SETTINGS:
        if key in given and key not in signature.scalars:
            raise table.error(key, _BELOW_A_HEADING)
    stated = read_domain(given, signature)
    domain = span_of([*ends_of(stated), *(case.scalars for case in cases if case.purpose != "holdout")])
    for case in cases:
        for name, value in case.scalars.items():
            if math.isnan(value):
                raise TaskError(
                    f"cases[{case.index}].scalars.{name}: is nan, which lies in no range. Remove [domain], or "
                    "change the case."
                )
            if not domain[name].holds(value):
                raise TaskError(
                    f"cases[{case.index}].scalars.{name}: lies outside domain.{name}, and the agent is told "
                    "that no case does. Widen the domain, or change the case."
                )
    return domain


def _check_keys(table: Table) -> None:
    # The version comes first: a newer file's keys are not misspellings.
    version = table.items.get("schema_version", SCHEMA_VERSION)
    if version != SCHEMA_VERSION or isinstance(version, bool):
        raise table.error(
            "schema_version",
            f"is {show(version)}, and this release reads only {SCHEMA_VERSION}. Correct it, or upgrade.",
        )
    table.allow_only(TASK_KEYS)
    # TOML gives a key to the heading above it, which catches out anyone who adds a line at the end.
    cases = table.items.get("cases")
    for section in (table.items.get("buffers"), *(cases if isinstance(cases, list) else ())):
        for key in _SETTINGS:
            if isinstance(section, dict) and key in section and not isinstance(section[key], dict):
                raise table.error(key, _BELOW_A_HEADING)
    table.require("description", '"What the kernel computes."')
    table.require("signature", "'__global__ void scale(const float* x, float* y, int n)'")
    if not (isinstance(cases, list) and any(isinstance(case, dict) and "expected" in case for case in cases)):
        table.require("reference", '"reference.py"')
    if "vendor" not in table:
        table.require("initial", '"initial.cu"')


def _source_file(folder: Path, table: Table, key: str, suffixes: tuple[str, ...]) -> Path | None:
    if key not in table:
        return None
    written = table.text(key)
    with located(key):
        path = find_inside(folder, written)
        if path.suffix not in suffixes:
            raise TaskError(f"{show(written)} must be a {' or '.join(suffixes)} file.")
    return path


def _kernel_source(path: Path) -> str:
    source = read_text(path)
    if not source.strip():
        raise TaskError(f"{path.name} is empty. It needs a kernel and its @launch line.")
    return source


def _defines_generate(reference: Path) -> bool:
    names = set(top_level_names(parse_python(reference)))
    if not names & {"reference", "*"}:
        raise TaskError(f"{reference.name} has no `def reference(**inputs_and_scalars)`. Add it.")
    return "generate" in names


def _case_tables(table: Table, signature: Signature) -> list[Table]:
    cases = table.items.get("cases")
    if not cases or not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        scalars = ", ".join(f"{name} = 256" for name in signature.scalars)
        raise table.error(
            "cases",
            "needs a [[cases]] heading, in double brackets, for each case, "
            f'with purpose = "performance" and scalars = {{ {scalars} }} or the like under it.',
        )
    if len(cases) > MAX_CASES:
        raise table.error("cases", f"there are {len(cases)}, and the limit is {MAX_CASES}.")
    return [Table(case, f"cases[{index}]") for index, case in enumerate(cases)]


def _include_dirs(folder: Path, table: Table, private: tuple[Path, ...]) -> tuple[Path, ...]:
    names = table.texts("include_dirs", most=16)
    with located("include_dirs"):
        directories = tuple(dict.fromkeys(find_inside(folder, name, directory=True) for name in names))
        for directory in directories:
            for path in private:
                # The compiler quotes whatever a candidate includes, and these files give holdouts away.
                if path.is_relative_to(directory) or path.resolve().is_relative_to(directory.resolve()):
                    raise TaskError(
                        f"{show(directory.relative_to(folder).as_posix())} holds {path.name}, which a "
                        "candidate could then read. Put the headers in a folder of their own."
                    )
    return directories
