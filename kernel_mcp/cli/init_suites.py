"""The part of `kernel-mcp init` that imports published problems, unchecked and any number at once."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.filesize import decimal

from harness.common.command_lines import command_line
from harness.model.errors import TaskError
from harness.task.load import TASK_FILE
from kernel_mcp.cli import output
from kernel_mcp.drafting.importers import definition, problem_files
from kernel_mcp.drafting.importers.definition_files import find_definitions
from kernel_mcp.drafting.importers.kernelbench import PRECISIONS, ProblemOptions
from kernel_mcp.drafting.importers.pytorch_tasks import BASELINES, Baseline
from kernel_mcp.drafting.importers.suite import Imported, SuiteEntry, write_suite
from kernel_mcp.drafting.options import InitOptions
from kernel_mcp.paths import new_folder, writable_folder

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PATH = click.Path(exists=True, path_type=Path)
_COUNT = click.IntRange(min=1)
_OPTIONS = (
    click.option(
        "--kernelbench", type=_PATH, metavar="PATH", help="A KernelBench problem, folder or checkout."
    ),
    click.option(
        "--level", "levels", multiple=True, type=int, metavar="N", help="Take only this level of it."
    ),
    click.option("--size", "sizes", multiple=True, metavar="NAME=N", help="Change one of a problem's sizes."),
    click.option("--shrink", type=_COUNT, default=1, metavar="N", help="Divide its large sizes by N."),
    click.option(
        "--as-published", is_flag=True, help="Import one problem as a folder's are: unchecked, one shape."
    ),
    click.option(
        "--mode", type=click.Choice(["train", "eval"]), help="[default: train as published, else eval]"
    ),
    click.option("--precision", type=click.Choice(list(PRECISIONS)), default="fp32", help="[default: fp32]"),
    click.option(
        "--definition", type=_PATH, metavar="PATH", help="FlashInfer's or SOL-ExecBench's: a file or folder."
    ),
    click.option(
        "--max-workloads",
        type=click.IntRange(1, definition.MOST_WORKLOADS),
        metavar="N",
        help="Keep at most N of a definition's.",
    ),
    click.option("--baseline", type=click.Choice(BASELINES), help="Eager PyTorch, torch.compile, or both."),
)


def suite_options(command: _Command) -> _Command:
    """Add the options that `SuiteRequest` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class SuiteRequest:
    """What `init` was told of published problems."""

    kernelbench: Path | None
    levels: tuple[int, ...]
    sizes: tuple[str, ...]
    shrink: int
    as_published: bool
    mode: str | None
    precision: str
    definition: Path | None
    max_workloads: int | None
    baseline: Baseline | None

    @classmethod
    def take(cls, asked: dict[str, Any]) -> "SuiteRequest":
        """Take its options out of the command's, and refuse any that has nothing to apply to."""
        request = cls(**{field.name: asked.pop(field.name) for field in dataclasses.fields(cls)})
        if request.kernelbench and request.definition:
            raise click.UsageError("Give --kernelbench or --definition, not both.")
        if not request.kernelbench and (request.sizes or request.shrink > 1):
            raise click.UsageError(
                "--size and --shrink are for --kernelbench. Give a kernel's sizes with --case."
            )
        is_tuned = request.levels or request.as_published or request.mode or request.precision != "fp32"
        if is_tuned and not request.kernelbench:
            raise click.UsageError("--level, --as-published, --mode and --precision are for --kernelbench.")
        if request.max_workloads and not request.definition:
            raise click.UsageError("--max-workloads is for --definition.")
        if request.baseline and not (request.kernelbench or request.definition):
            raise click.UsageError("--baseline is for --kernelbench and --definition. A kernel is its own.")
        return request

    @property
    def is_unchecked(self) -> bool:
        """Whether `import_suite` serves it. One problem's file is otherwise made into a checked task."""
        path = self.kernelbench
        is_suite = path and (path.is_dir() or path.suffix.lower() in (".json", ".jsonl"))
        return bool(self.definition or is_suite or self.as_published)

    @property
    def reading(self) -> ProblemOptions:
        return ProblemOptions(self.is_unchecked, self.mode, self.precision, self.baseline)


def import_suite(request: SuiteRequest, options: InitOptions, out: str | None, as_json: bool) -> None:
    """Write the tasks and print their table. Exit with 1 if any could not be written."""
    if request.definition:
        files = find_definitions(request.definition)
        is_one = len(files) == 1 and (
            request.definition.is_file() or files[0].path.parent == request.definition
        )
        _allow_only(options, is_one, "cases")
        most = request.max_workloads or definition.MOST_WORKLOADS
        entries, preload = (
            definition.definition_entries(files, options, request.baseline, most),
            definition.PRELOAD,
        )
    else:
        assert request.kernelbench
        problems = problem_files.find_problems(request.kernelbench, request.levels)
        is_one = request.kernelbench.is_file() and request.kernelbench.suffix.lower() == ".py"
        _allow_only(options, is_one)
        entries = problem_files.problem_entries(
            problems, options, request.sizes, request.shrink, request.reading
        )
        preload = problem_files.PRELOAD
    kept: list[str] = []
    if is_one:
        target = new_folder(out or entries[0].name)
        folder, entries = target.parent, [dataclasses.replace(entries[0], name=target.name)]
    elif out:
        folder = writable_folder(out, "--out")
        kept = [entry.name for entry in entries if (folder / entry.name / TASK_FILE).is_file()]
        entries = [entry for entry in entries if entry.name not in kept]
        for entry in entries:
            new_folder(folder / entry.name)
    else:
        raise click.UsageError("Name a folder for the tasks with --out.")
    results = _written(entries, folder, preload)
    if is_one and results[0].error:
        raise TaskError(results[0].error)
    if as_json:
        output.print_json(_document(results, folder) | {"kept": kept})
    else:
        _show(results, folder, len(kept))
    if any(each.error for each in results):
        raise SystemExit(1)


def _allow_only(options: InitOptions, is_one: bool, *also: str) -> None:
    allowed = {"atol", "rtol"} | ({"description", "values", "assume", *also} if is_one else set())
    if any(value for name, value in vars(options).items() if name not in allowed):
        flags = ", ".join(sorted(f"--{name}".replace("cases", "case") for name in allowed))
        raise click.UsageError(
            f"The problems give the code, the shapes and the data. You may add only {flags}."
        )


def _written(entries: Sequence[SuiteEntry], folder: Path, preload: Sequence[str]) -> list[Imported]:
    results = {}
    for count, each in enumerate(write_suite(entries, folder, preload), 1):
        results[each.name] = each
        if len(entries) > 1:
            click.echo(f"[{count}/{len(entries)}] {each.name}{': failed' * bool(each.error)}", err=True)
    return [results[entry.name] for entry in entries]


def _document(results: Sequence[Imported], folder: Path) -> dict[str, Any]:
    tasks = [
        {"task": each.name, "ok": False, "error": each.error, "cpu_s": each.cpu_s}
        if each.error
        else {"task": each.name, "ok": True, "folder": str(folder / each.name), "tensors": each.tensors}
        | {"cases": each.cases, "bytes": each.nbytes, "notes": list(each.notes), "cpu_s": each.cpu_s}
        for each in results
    ]
    return {"ok": not any(each.error for each in results), "checked": False, "tasks": tasks}


def _show(results: Sequence[Imported], folder: Path, kept: int) -> None:
    rows = [
        [each.name, "", "", "", f"Not written. {each.error}"]
        if each.error
        else [each.name, each.tensors, each.cases, decimal(each.nbytes), " ".join(each.notes)]
        for each in results
    ]
    if rows:
        output.console().print(output.table(["Task", "Tensors", "Cases", "Largest", "Notes"], rows))
    written = [each.name for each in results if not each.error]
    output.say(f"\nWrote {len(written)} of {len(results)} in {folder}.")
    if kept:
        output.say(
            f"{kept} more were there already, and are left as they are. For other options, use a new --out."
        )
    if written:
        step = command_line("check", folder / written[0]).strip("`")
        output.say(f"A task is checked and locked when it is first used, on a GPU. To do that now:\n  {step}")
