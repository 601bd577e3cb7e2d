"""Finds tasks by folder or by an example's name."""

import glob
from pathlib import Path

from harness.model.errors import TaskError
from kernel_mcp.paths import absolute_path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the examples inside the package; a checkout keeps them beside it.
EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"
AUTHORED_TASKS = "tasks"
"""The folder, within a results folder, where `create_task` writes."""


def authored_tasks(results: Path) -> dict[str, Path]:
    files = sorted((results / AUTHORED_TASKS).glob("[!.]*/task.toml"))
    return {file.parent.name: file.parent for file in files}


def example_names() -> list[str]:
    return sorted(file.parent.name for file in EXAMPLES.glob("*/task.toml"))


def task_path(text: str) -> Path:
    """Return the absolute path of the named folder, which need not exist. Its task.toml may stand for it."""
    return absolute_path(Path(text).parent if Path(text).name == "task.toml" else text)


def find_task(text: str) -> Path:
    """Return a task's absolute folder. A folder wins over an example of the same name."""
    path = task_path(text)
    if (path / "task.toml").is_file():
        return path
    if text in example_names():
        return EXAMPLES / text
    problem = f"{path} has no task.toml" if path.is_dir() else f"There is no task folder {text!r}"
    raise TaskError(
        f"{problem}. Name a folder with a task.toml, or an example: {', '.join(example_names())}."
    )


def find_tasks(text: str) -> list[Path]:
    """Return the folders of one task, of a suite, which is a folder of tasks, or of all that a glob matches."""
    path = task_path(text)
    root = next(each for each in (path, *path.parents) if each.exists())  # Its own name is no pattern.
    is_glob = any(mark in str(path.relative_to(root)) for mark in "*?[")
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True) if is_glob else []  # noqa: PTH207
    matches = [root / name for name in names] if is_glob else [path]  # Path.glob would match hidden folders.
    found = dict.fromkeys(task for match in sorted(matches) for task in _tasks_at(match))
    if not found and is_glob:
        raise TaskError(f"No task's folder matches {str(path)!r}. Check the pattern with ls.")
    if not found and path.is_dir() and text not in example_names():
        raise TaskError(
            f"{path} has no task.toml, and nor has any folder in it. A suite of tasks is made by "
            "`kernel-mcp init --kernelbench` or `--definition`."
        )
    return list(found) or [find_task(text)]


def _tasks_at(path: Path) -> list[Path]:
    if (path / "task.toml").is_file():
        return [path]
    return sorted(file.parent for file in path.glob("[!.]*/task.toml"))
