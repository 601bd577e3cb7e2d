"""Runs a task's Python files apart from the process's own modules."""

from __future__ import annotations

import builtins
import inspect
import keyword
import os
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from harness.common.activity import announcing
from harness.model.errors import TaskError
from harness.task.python_source import parse_python

_LOCKED_FILES = (
    "A relative path starts at the Python file's own folder. A file there is part of the task only if the code "
    'names it in a string, such as "data/weights.npy".'
)


class PrivateModules:
    """The .py files of one folder, which import each other by name.

    They get their own `__import__` instead of a place on `sys.path`, so two tasks can each have a
    `utils.py`, a task's `harness.py` hides nothing of ours, and no `__pycache__` is written.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[Path, ModuleType] = {}
        self._builtins = {**vars(builtins), "__import__": self._import}

    def load(self, path: Path) -> ModuleType:
        """Run the file, once only, and return its module."""
        if path in self._loaded:
            return self._loaded[path]
        code = compile(parse_python(path), str(path), "exec", dont_inherit=True)
        module = ModuleType(f"{path.stem}_{uuid.uuid4().hex}")
        vars(module).update(__file__=str(path), __builtins__=self._builtins)
        # `dataclasses` looks a class's module up while the class is being made.
        self._loaded[path] = sys.modules[module.__name__] = module
        try:
            exec(code, vars(module))
        except BaseException:
            del self._loaded[path]
            raise
        finally:
            sys.modules.pop(module.__name__, None)
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        parts = name.split(".") if fromlist else [name]  # `from public.problem import Model` works too.
        sibling = self._folder / f"{'/'.join(parts)}.py"
        if level <= 1 and all(map(str.isidentifier, parts)) and sibling.is_file():
            return self.load(sibling)
        return builtins.__import__(name, globals, locals, fromlist, level)


@contextmanager
def blaming(path: Path, when: str, *, is_in_task: bool = True) -> Iterator[None]:
    """Run the operator's code in its own folder. What it raises becomes a TaskError that names their line.

    The working folder is the whole process's, so no other thread may depend on it.
    """
    try:
        # Standard output may be carrying the protocol.
        with announcing(f"{path.name}, {when}"), _working_in(path.parent), redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if path.parent in Path(frame.filename).parents[:2]]
        place = f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else str(path)
        cause = str(error) if isinstance(error, TaskError) else f"{type(error).__name__}: {error}"
        advice = f". {_LOCKED_FILES}" if is_in_task and isinstance(error, FileNotFoundError) else ""
        raise TaskError(f"{place}, {when}: {cause[:1000]}{advice}") from error


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    before = os.open(
        ".", os.O_PATH
    )  # `contextlib.chdir` goes back by name, and fails if that folder is gone.
    try:
        os.chdir(folder)
        yield
    finally:
        os.fchdir(before)
        os.close(before)


def accepted_arguments(
    function: Callable[..., object], arguments: Mapping[str, object]
) -> Mapping[str, object]:
    """Return the arguments that the function takes, so `def reference(a, b)` need not list the sizes."""
    parameters = inspect.signature(function).parameters
    # A name such as `in` or `lambda` is a keyword in Python, and is written `in_`.
    arguments = {
        f"{name}_" if keyword.iskeyword(name) and f"{name}_" in parameters.keys() - arguments else name: value
        for name, value in arguments.items()
    }
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}
