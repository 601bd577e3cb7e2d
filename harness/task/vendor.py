"""What can be told of a task's vendor call without running it."""

import ast
from pathlib import Path
from typing import Literal

from harness.model.errors import TaskError
from harness.model.frozen import Frozen
from harness.task.files import read_text
from harness.task.python_source import parse_python, top_level_names

Library = Literal["torch", "cupy"]
_LIBRARIES: tuple[Library, ...] = ("torch", "cupy")


class Vendor(Frozen):
    """The operator's own call of a library, to be timed beside the kernels."""

    file: Path
    library: Library | None
    """The library whose arrays the function takes. None if there is a `source`."""
    name: str
    source: str | None = None
    """The file's text, if it is written as a candidate is. It is then built, run and timed as one."""


def read_vendor(file: Path) -> Vendor:
    """Read a vendor file's library and title without running it."""
    if file.suffix == ".cu":
        return Vendor(file=file, library=None, name=file.name, source=read_text(file))
    module = parse_python(file)
    names = set(top_level_names(module))
    title = (ast.get_docstring(module) or file.name).partition("\n")[0].rstrip(".")[:120]
    if "vendor" not in names and names & {"run", "ModelNew"}:
        return Vendor(file=file, library=None, name=title, source=read_text(file))
    if "vendor" not in names:
        raise TaskError(f"{file.name} has no `def vendor(**buffers_and_scalars)`. Add it.")
    imported = {
        (name or "").partition(".")[0]
        for node in ast.walk(module)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in (
            [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
        )
    }
    libraries = [library for library in _LIBRARIES if library in imported]
    if len(libraries) != 1:
        raise TaskError(
            f"{file.name} must import either torch or cupy, which says what kind of arrays it takes."
        )
    return Vendor(file=file, library=libraries[0], name=title)
