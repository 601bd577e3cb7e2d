"""What was chosen of a user's source file."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.model.frozen import Frozen


class Choice(Frozen):
    """All that turns a file into a candidate. The same choice can be applied to the file again after an edit."""

    kernel: str | None = None
    """A kernel, or an instance of a template."""
    entry: str | None = None
    """A host function, or an instance of a template. With a `launch`, it is a kernel that host code must launch."""
    signature: str = ""
    launch: tuple[str, ...] = ()
    binds: dict[str, str] = Field(default_factory=dict)
    """The expression that is passed for each parameter that is not the task's, or that is made from the task's."""
    defines: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """Other source files that define what it calls, by their paths from its folder."""
    options: str = ""
    """What goes in an `@options` line."""
    setup: str = ""
    """A call that is made once, before the entry's first."""
    zeroed: dict[str, str] = Field(default_factory=dict)
    """The outputs that are cleared first, each with an expression for its size in bytes."""

    def as_origin(self, file: Path) -> dict[str, Any]:
        """Return a task's `[origin]` table. Its paths hold in any checkout of the file's repository."""
        file = file.parent.resolve() / file.name
        top = next((folder for folder in file.parents if (folder / ".git").exists()), Path.cwd())
        folders = tuple(os.path.relpath(Path(each).resolve(), file.parent) for each in self.include_dirs)
        own = self.model_copy(update={"include_dirs": folders, "signature": ""})
        return {"file": os.path.relpath(file, top), **own.model_dump(mode="json", exclude_defaults=True)}
