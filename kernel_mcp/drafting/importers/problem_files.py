"""Finds KernelBench problems in a file, a folder or a checkout, and names their tasks."""

import functools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import TaskError
from harness.task.files import read_any_size
from harness.task.table import show
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.importers.kernelbench import ProblemOptions, draft_problem, own_sizes
from kernel_mcp.drafting.importers.suite import SuiteEntry
from kernel_mcp.drafting.options import InitOptions

PRELOAD = ("kernel_mcp.drafting.importers.model_trace", "torch._dynamo", __name__)
"""What takes seconds to import. PyTorch needs `_dynamo` at its first operator on tensors without values."""
_LEVEL = re.compile(r"level_?(\d{1,6})", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:l(?:evel_?)?(\d{1,6})_p(?:roblem_?)?)?(\d{1,6})(?:_(.*))?")
"""`19_ReLU`, `l1_p19` or `level_1_problem_19`."""
_DEFINES = re.compile(r"^(?:class Model\b|def get_(?:init_)?inputs\b)", re.MULTILINE)
_SOLUTION = re.compile(r"^class ModelNew\b", re.MULTILINE)


@dataclass(frozen=True)
class ProblemFile:
    """One problem's source, and its place in the suite."""

    file_name: str
    text: str
    level: int | None = None
    number: int | None = None
    title: str = ""

    @property
    def task_name(self) -> str:
        parts = [
            f"level{self.level}" * (self.level is not None),
            f"{self.number or 0:03}" * (self.number is not None),
        ]
        return (
            re.sub(r"\W+", "_", "_".join([*parts, self.title]), flags=re.ASCII).strip("_")[:120] or "problem"
        )


def find_problems(path: Path, levels: Sequence[int] = ()) -> list[ProblemFile]:
    """Return the problems in order. In a checkout, only those in its folders `level1` and so on count."""
    if path.is_dir():
        files = sorted(
            f for f in path.rglob("*.py") if not any(p[0] == "." for p in f.relative_to(path).parts)
        )
        in_levels = [file for file in files if _LEVEL.fullmatch(file.absolute().parent.name)]
        found = [each for each in map(_read, in_levels or files) if in_levels or _is_problem(each.text)]
    else:
        found = list(_read_listing(path)) if path.suffix.lower() in (".json", ".jsonl") else [_read(path)]
    if not found:
        raise TaskError(f"{path} holds no problem: a .py file with Model, get_inputs and get_init_inputs.")
    if missing := set(levels) - {each.level for each in found}:
        raise TaskError(f"{path} has no problem of level {min(missing)}. Leave that --level out.")
    found = [each for each in found if not levels or each.level in levels]
    for name, count in Counter(each.task_name for each in found).items():
        if count > 1:
            raise TaskError(
                f"{path} holds {count} problems that would be named {name}. Name a folder within it."
            )
    return sorted(found, key=lambda each: (each.level or 0, each.number or 0, each.title))


def _is_problem(text: str) -> bool:
    return bool(_DEFINES.search(text)) and not _SOLUTION.search(text)


def _read(file: Path) -> ProblemFile:
    folder, numbered = _LEVEL.fullmatch(file.absolute().parent.name), _NUMBERED.fullmatch(file.stem)
    level = (numbered and numbered[1]) or (folder and folder[1])
    number, title = (int(numbered[2]), numbered[3] or "") if numbered else (None, file.stem)
    return ProblemFile(file.name, read_any_size(file), int(level) if level else None, number, title)


def _read_listing(file: Path) -> Iterator[ProblemFile]:
    """Read a JSON object a line, as CUDA-L1 and KernelBench's data set have them."""
    for number, line in enumerate(read_any_size(file).split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            keys = (
                ("ref_code", "level_id", "task_id")
                if "ref_code" in entry
                else ("code", "level", "problem_id")
            )
            text, level, problem = str(entry[keys[0]]), int(entry[keys[1]]), int(entry[keys[2]])
            title = str(entry.get("name", "")).removeprefix(f"{problem}_")
        except (ValueError, TypeError, KeyError):
            raise TaskError(
                f"{file}, line {number}: {show(line)} is no problem. Each line needs a JSON object with level_id, "
                "task_id and ref_code, or with level, problem_id and code."
            ) from None
        stem = re.sub(r"\W", "_", f"{problem}_{title}" if title else f"l{level}_p{problem}")[:120]
        yield ProblemFile(f"{stem}.py", text, level, problem, title)


def problem_entries(
    problems: Sequence[ProblemFile],
    options: InitOptions,
    sizes: Sequence[str],
    shrink: int,
    reading: ProblemOptions,
) -> list[SuiteEntry]:
    """Return what writes each problem's task. Of several problems, each takes those of `sizes` that it has."""
    for name in (_size_name(entry) for entry in sizes if len(problems) > 1):
        if not any(re.search(rf"\b{re.escape(name)}\b", each.text) for each in problems):
            raise TaskError(f"No problem has a size {show(name)}. Check its spelling.")
    draft = functools.partial(_draft, options, sizes, shrink, reading, len(problems) > 1)
    return [SuiteEntry(each.task_name, functools.partial(draft, each)) for each in problems]


def _size_name(entry: str) -> str:
    return entry.partition("=")[0].strip()


def _draft(
    options: InitOptions,
    sizes: Sequence[str],
    shrink: int,
    reading: ProblemOptions,
    is_one_of_many: bool,
    problem: ProblemFile,
    folder: Path,
) -> Draft:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        file = Path(scratch, problem.file_name)
        file.write_text(problem.text, encoding="utf-8")
        if is_one_of_many and sizes:
            own = own_sizes(file)
            sizes = [entry for entry in sizes if _size_name(entry) in own]
        draft = draft_problem(file, folder, options, sizes, shrink, reading)
    place = {
        "suite": "kernelbench",
        "name": problem.file_name,
        "level": problem.level,
        "problem": problem.number,
    }
    draft.settings["benchmark"] = {key: value for key, value in place.items() if value is not None}
    return draft
