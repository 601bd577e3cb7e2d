"""Runs a task's Python files apart from the process's own modules."""

from __future__ import annotations

import builtins
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from harness.task.python_source import parse_python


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
        sibling = self._folder / f"{name}.py"
        if level <= 1 and name.isidentifier() and sibling.is_file():
            return self.load(sibling)
        return builtins.__import__(name, globals, locals, fromlist, level)
