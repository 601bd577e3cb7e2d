"""Makes a candidate of the real source file in the user's repository, as `init` made the task's starting kernel."""

import dataclasses
from pathlib import Path

from harness.sources import directive_lines
from harness.task import Task
from kernel_mcp.drafting.cuda_files import cut_out
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import Origin, python_candidate
from kernel_mcp.gate.headers import Checkout


def as_candidate(checkout: Checkout, task: Task, approved: str, scratch: Path) -> tuple[Checkout, list[str]]:
    """Return the checkout cut down to what the task runs, and warnings. A whole candidate stays as it is."""
    origin, file = Origin.of(task), SourceFile(checkout.name, checkout.source, checkout.folder)
    if origin is None or not origin.applies_to(file):
        return checkout, []
    if file.is_python:
        return dataclasses.replace(checkout, source=python_candidate(file, origin.choice)), []
    choice = origin.choice_for(file, approved)
    folders = (*map(Path, choice.include_dirs), *checkout.include_dirs)
    cutout = cut_out(file, choice.model_copy(update={"include_dirs": tuple(map(str, folders))}))
    for name, text in cutout.headers.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text, encoding="utf-8")
    # The cut headers come first. A library, which is not cut, is then found in the user's own folder.
    cut = Checkout(
        cutout.source, scratch / "include", (*sorted(scratch.glob("include*")), *folders), file.name
    )
    if choice.entry:
        return cut, []
    launches = "; ".join(line for line in directive_lines(cutout.source) if line.startswith("@launch"))
    return cut, [f"Your own host code's launch is not tested. {file.name} was run as: {launches}"]
