"""Makes a task in a temporary folder, which takes its place only once it is checked."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.common.command_lines import command_line
from harness.model.errors import HoldoutError, MachineError, TaskError
from harness.model.locked_task import LockedTask
from harness.referee import Referee
from harness.task import Task, load_task
from kernel_mcp.drafting.checker import DraftChecker
from kernel_mcp.drafting.compiling import in_authors_file, require_compiling
from kernel_mcp.drafting.directions import settle_directions
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.importers.experiment import InputCases, lay_out_experiment
from kernel_mcp.drafting.layout import lay_out, mark_static, read_asked_domain
from kernel_mcp.drafting.meanings import with_meanings
from kernel_mcp.drafting.options import InitOptions
from kernel_mcp.drafting.output_shapes import settle_shapes
from kernel_mcp.drafting.probing import UnfitError
from kernel_mcp.drafting.sources import add_torch_vendor, start_draft


@dataclass(frozen=True)
class Made:
    """A newly made task, with notes on what was decided for its author."""

    task: Task
    lock: LockedTask | None
    """The task as it was locked. None if only a GPU can check it."""
    notes: list[str]


def draft_kernel(options: InitOptions, manifest: InputCases | None, folder: Path) -> Draft:
    """Draft a task from a kernel, with cases from the options or from an experiment's manifest."""
    draft = start_draft(options, folder)
    options = with_meanings(options, draft.meanings)
    lay_out_experiment(draft, options, manifest) if manifest else lay_out(draft, options)
    add_torch_vendor(draft)
    return draft


def make_task(out: Path, options: InitOptions, write: Callable[[Path], Draft], referee: Referee) -> Made:
    """Draft a task with `write`, check it, and move it to `out`, which must be absent or empty.

    Raise `UnfitError` for a task that fails its checks.
    """
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Not beside `out`, where a process that is killed would leave it.
        with tempfile.TemporaryDirectory(prefix="kernel-mcp-draft-") as scratch:
            folder = Path(scratch).resolve() / out.name
            folder.mkdir()
            lock, notes = _settle(folder, options, write, referee)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as near:
                shutil.move(folder, near)
                Path(near, out.name).rename(out)
    except OSError as error:
        raise MachineError(f"Cannot write the task to {out}: {error.strerror}.") from error
    if lock is None:
        notes.append(f"Run {command_line('check', out.absolute())} on a GPU.")
    return Made(load_task(out), lock, notes)


def _settle(
    folder: Path, options: InitOptions, write: Callable[[Path], Draft], referee: Referee
) -> tuple[LockedTask | None, list[str]]:
    def as_it_will_be(text: object) -> str:
        return str(text).replace(f"{folder}{os.sep}", "")

    try:
        draft = write(folder)
        options = with_meanings(options, draft.meanings)
        settle_directions(draft, options, referee)
        settle_shapes(draft, referee)
        mark_static(draft, options)
        read_asked_domain(draft, options)
    except TaskError as error:
        raise TaskError(as_it_will_be(error)) from None
    require_compiling(draft, referee)
    try:
        return DraftChecker(draft, referee, options.atol, options.rtol).settle(), list(
            map(as_it_will_be, draft.notes)
        )
    except TaskError as error:
        # A holdout that we proposed passed a moment ago, so it failed by chance. No agent may read its error.
        is_ours = isinstance(error, HoldoutError) and draft.cases[-1].is_proposed
        problem = (
            "A proposed holdout failed the last check. Try again, or give a wider tolerance."
            if is_ours
            else in_authors_file(str(error), draft)
        )
        heading = "\nIt was drafted thus:"
        decided = "".join(f"\n  {note}" for note in draft.notes)
        raise UnfitError(as_it_will_be(f"{problem}{decided and heading + decided}")) from None
