"""The `[origin]` of a task: the user's file that its starting kernel was cut from, and how to cut that file again."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from harness.model.errors import TaskError
from harness.sources import language_of
from harness.task import Task
from harness.task.python_source import top_level_names
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cuda_files import has_launch_rule
from kernel_mcp.drafting.functions import plain_name
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.python_cutting import parse_module
from kernel_mcp.drafting.python_entry import start_python_draft


@dataclass(frozen=True)
class Origin:
    """A task's `[origin]`."""

    file: str
    """Its path from the top of its repository, or else from where `init` ran."""
    choice: Choice
    """Its `include_dirs` start at the file's folder."""

    @classmethod
    def of(cls, task: Task) -> Self | None:
        if task.origin is None:
            return None
        fields = dict(task.origin)
        file = fields.pop("file")
        try:
            return cls(file, Choice.model_validate(fields | {"signature": task.signature}))
        except ValidationError as error:
            first = error.errors()[0]
            raise TaskError(f"task.toml, [origin], {first['loc'][0]}: {first['msg']}.") from None

    def find(self) -> Path | None:
        """Return the file, if this folder or one above it is the top of the user's checkout."""
        places = (folder / self.file for folder in (Path.cwd(), *Path.cwd().parents))
        return next((path for path in places if path.is_file()), None)

    def applies_to(self, file: SourceFile) -> bool:
        """Return whether a file is a version of the user's own, and no whole candidate such as best.cu."""
        if file.is_python != self.file.lower().endswith(".py"):
            return False
        if file.is_python:
            names = set(top_level_names(parse_module(file)))
            is_whole = bool(names & {"run", "ModelNew"})
            return not is_whole or (file.name == Path(self.file).name and self.choice.entry in names)
        if language_of(file.text) != "cuda" and not has_launch_rule(file.text):
            return True
        is_own = file.name == Path(self.file).name and "@entry" not in file.text
        return is_own and plain_name(self.choice.entry or "").partition(":")[0] in file.text

    def choice_for(self, file: SourceFile, approved: str) -> Choice:
        """Return how to cut this version of the file. A launch rule in it takes the place of the task's.

        `approved` is the winner's source. Outputs are no longer cleared if it does without that.
        """
        assert file.folder
        folders = tuple(str(file.folder / each) for each in self.choice.include_dirs)
        choice = self.choice.model_copy(update={"include_dirs": folders})
        if choice.entry or not has_launch_rule(file.text):
            return choice
        zeroed = choice.zeroed if "@zero" in approved and "@zero" not in file.text else {}
        return choice.model_copy(update={"kernel": None, "launch": (), "zeroed": zeroed})


def python_candidate(file: SourceFile, choice: Choice) -> str:
    """Return the candidate that `init` would make of a Python file."""
    binds = [f"{name}={value}" for name, value in choice.binds.items()]
    options = InitOptions(entry=choice.entry, binds=binds, signature=choice.signature)
    with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as folder:
        return start_python_draft(options, file, Path(folder))[0].get("initial.py")
