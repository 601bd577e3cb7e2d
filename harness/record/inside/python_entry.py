"""Loads a `python` candidate, and calls its `run` or its `ModelNew`."""

import gc
import importlib
import importlib.util
import inspect
import keyword
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.record.inside.arrays import Arrays, CuPyArrays, TorchArrays
from harness.record.inside.entry import SOURCES, Rejected, Scene
from harness.record.inside.extensions import keep_builds
from harness.record.inside.preloads import BUILDS_EXTENSIONS, late_imports, load, uses_only_cupy

MODULE = "candidate"
MODEL, MODEL_CALLER = "ModelNew", "model_new"
"""The class that may stand for `run`, on a task that has this module among its headers to call it."""


def build_extensions() -> None:
    """Import the candidate with no GPU, which leaves its PyTorch extensions built."""
    module, caller = _import_candidate({})
    if caller:
        caller.construct(getattr(module, MODEL))


def import_libraries(order: Mapping[str, Any]) -> None:
    """Import the large libraries that the candidate names, and that this process has not yet."""
    text = _all_text()
    load([*order["preloads"], *(late_imports(text) if "scenes" in order else ())])
    if BUILDS_EXTENSIONS.search(text):
        keep_builds(order.get("may_put_off", False), order.get("awaited"))
    gc.freeze()  # Else each import of the candidate would have the collector go through all of PyTorch.


def _all_text() -> str:
    return "\n".join(path.read_text() for path in Path(SOURCES).rglob("*.py"))


def _import_candidate(scalars: Mapping[str, Any]) -> tuple[ModuleType, Any]:
    """Import the candidate's files afresh. Return its main module, and the task's caller if it has a `MODEL`."""
    folder = str(Path(SOURCES).resolve())
    if folder not in sys.path:
        sys.path.insert(0, folder)
        sys.path += filter(None, os.environ.get("CPATH", "").split(os.pathsep))
        sys.dont_write_bytecode = True  # Without the jail, that would change the task's locked headers.
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder):
            del sys.modules[name]
    gc.collect()
    spec = importlib.util.find_spec(MODULE)
    assert spec
    assert spec.loader
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    has_caller = MODEL in _all_text() and importlib.util.find_spec(MODEL_CALLER)
    caller = importlib.import_module(MODEL_CALLER) if has_caller else None
    if caller:
        caller.prepare(module, scalars)
    spec.loader.exec_module(module)
    return module, caller if hasattr(module, MODEL) else None


class PythonEntry:
    """A newly imported candidate."""

    def __init__(self, scalars: Mapping[str, Any]) -> None:
        self._arrays: Arrays = CuPyArrays() if uses_only_cupy(_all_text()) else TorchArrays()
        module, caller = _import_candidate(scalars)
        self._run: Any = caller.as_run(getattr(module, MODEL)) if caller else getattr(module, "run", None)
        self._built_for = dict(scalars) if caller else None
        if not callable(self._run):
            other = f" Or define `class {MODEL}`." if importlib.util.find_spec(MODEL_CALLER) else ""
            why = f" A {MODEL} needs a task made from a KernelBench problem." * hasattr(module, MODEL)
            raise Rejected(
                f"The file has no function `run`. Define `def run(...)`, with the task's parameters.{other}{why}"
            )
        self._arguments: dict[str, Any] = {}
        self._spelt: dict[str, str] = {}
        self._views: dict[str, Any] = {}
        self._scene = Scene([], {}, [])
        self._held: list[Any] = []

    def suits(self, scene: Scene) -> bool:
        """Return whether it can serve this scene too. A model's file is given the problem's sizes as it is imported."""
        return self._built_for in (None, scene.scalars)

    def bind(self, scene: Scene) -> None:
        self._scene = scene
        self._views = {buffer["name"]: self._arrays.view(buffer) for buffer in scene.buffers}
        offered = self._views | scene.scalars
        wanted = inspect.signature(self._run).parameters.values()
        named = [each for each in wanted if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        # A name such as `in` is a keyword in Python, and is written `in_`.
        spare = {each.name for each in named} - offered.keys()
        self._spelt = {n: f"{n}_" if keyword.iskeyword(n) and f"{n}_" in spare else n for n in offered}
        for each in named:
            if each.name not in self._spelt.values() and each.default is each.empty:
                raise Rejected(
                    f"run takes `{each.name}`, which the task does not have. Choose from {', '.join(offered)}.",
                    line=getattr(getattr(self._run, "__code__", None), "co_firstlineno", None),
                )
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
        names = {each.name for each in named}
        self._arguments = {n: v for n, v in offered.items() if takes_all or self._spelt[n] in names}

    def call(self) -> dict[str, int]:
        addresses = {}
        returned = self._run(**{self._spelt[name]: value for name, value in self._arguments.items()})
        for name, value in self._by_name(returned).items():
            self._held.append(self._arrays.settle(name, value, self._views[name]))
            address = self._arrays.address(self._held[-1])
            home = next((b for b in self._scene.buffers if 0 <= address - b["address"] < b["nbytes"]), None)
            if home is None:
                addresses[name] = address
            elif (home["name"], home["address"]) != (name, address):
                self._views[name][...] = self._held[-1]  # A view of another buffer holds no work of its own.
        return addresses

    def release(self) -> None:
        self._held.clear()

    def scratch(self) -> list[tuple[int, int]]:
        return self._arrays.scratch()

    def _by_name(self, returned: object) -> dict[str, object]:
        """Return what `run` returned, by the outputs' names."""
        outputs = [buffer["name"] for buffer in self._scene.buffers if buffer["direction"] != "input"]
        missing = [name for name in outputs if name not in self._arguments]
        if isinstance(returned, Mapping):
            found = dict(returned)
        else:
            values = (
                [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
            )
            names = outputs if len(values) == len(outputs) else missing
            found = dict(zip(names, values, strict=False))
            if len(values) > len(names):
                raise Rejected(
                    f"run returned {len(values)} values, but the outputs are {', '.join(outputs)}."
                )
        if unknown := [name for name in found if name not in outputs]:
            raise Rejected(
                f"run returned {str(unknown[0])[:40]!r}, but the outputs are {', '.join(outputs)}."
            )
        if lacking := [name for name in missing if name not in found]:
            raise Rejected(
                f"run neither takes nor returns the output {lacking[0]}. Write it in place, or return it."
            )
        return found
