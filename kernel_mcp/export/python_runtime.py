"""What an exported module needs to import and call a `python` winner. Its text follows that of `array_runtime.py`."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import inspect
import keyword
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernel_mcp.export.array_runtime import _CuPyArrays, _TorchArrays
from kernel_mcp.export.host_runtime import _DEFAULT_STREAMS, _FOLDER, _Host, _HostCall
from kernel_mcp.export.runtime import _made

_EVERY_ARCH = [f"sm_{major}0" for major in range(1, 100)]


@contextlib.contextmanager
def _replacing(table: Any, entries: dict[str, Any]) -> Iterator[None]:
    """Give a mapping these entries during the block, where None means absent. Keep the block's changes in them."""

    def swap(values: dict[str, Any]) -> dict[str, Any]:
        before = {key: table.pop(key, None) for key in values}
        table.update({key: value for key, value in values.items() if value is not None})
        return before

    outer = swap(entries)
    try:
        yield
    finally:
        entries.update(swap(outer))


class _Script(_Host):
    """A `python` winner: the files in source/, of which candidate.py has `run`."""

    def __init__(
        self,
        arrays: type[_TorchArrays | _CuPyArrays],
        modules: Sequence[str],
        outputs: Sequence[str],
        optional: dict[str, tuple[int, int]],
        statics: Sequence[str],
        headers: Sequence[str],
        builds_extensions: bool,
    ) -> None:
        super().__init__(_EVERY_ARCH, statics)
        self.optional, self._outputs, self._headers = optional, outputs, headers
        self._array_type, self._builds_extensions = arrays, builds_extensions
        self._modules: dict[str, Any] = dict.fromkeys(modules)
        self._environment: dict[str, str] = {}
        self._static_views: dict[str, Any] = {}
        self._arrays: Any = None
        self._run: Any = None
        self._takes: dict[str, str] = {}

    def enter(self, call: _HostCall) -> Any:
        if self._run is None:
            self._load(call)
        arrays = self._arrays
        views = {n: arrays.view(call, n) for n in call.given if n not in self._static_views}
        views |= self._static_views
        self._static_views = {name: views[name] for name in self.statics}
        can_adopt = arrays.can_hand_over or call.stream in _DEFAULT_STREAMS
        for name, layout in self.optional.items():
            if name not in views and (name in self._takes or name in call.strided or not can_adopt):
                views[name] = arrays.empty(call, name, *layout)
        strided = {name: arrays.strided(views[name], *layout) for name, layout in call.strided.items()}
        offered = views | strided | call.scalars
        with self._as_judged(call):
            returned = self._run(**{spelt: offered[name] for name, spelt in self._takes.items()})
            found = self._by_name(returned)
            # Copied first, since one may be a view of a buffer that another is about to overwrite.
            spread = {
                name: arrays.copy(arrays.settle(call, name, value))
                for name, value in found.items()
                if name in strided and value is not strided[name]
            }
            self._deliver(call, {name: value for name, value in found.items() if name not in strided}, views)
            for name, value in spread.items():
                strided[name][...] = value
        for name in self.optional.keys() - call.given.keys():
            arrays.hand_over(call, views[name])
        results = tuple(call.given.get(name, views[name]) for name in self._outputs)
        return results[0] if len(results) == 1 else results

    def _load(self, call: _HostCall) -> None:
        self._arrays = self._array_type()
        if self._headers:
            folders = [*(str(_FOLDER / each) for each in self._headers), os.environ.get("CPATH")]
            self._environment["CPATH"] = os.pathsep.join(filter(None, folders))
        if self._builds_extensions:
            major, minor = (
                _made(ctypes.c_int, "cuDeviceGetAttribute", n, call.ordinal).value for n in (75, 76)
            )
            self._environment["TORCH_CUDA_ARCH_LIST"] = f"{major}.{minor}{'a' * (major >= 9)}"
        with self._as_judged(call):
            run = importlib.import_module("candidate").run
        wanted = inspect.signature(run).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        named = [name for name, each in wanted.items() if each.kind is not each.VAR_POSITIONAL]
        names = (*call.dtypes, *call.scalars)
        spelt = {n: f"{n}_" if keyword.iskeyword(n) and f"{n}_" in {*named} - {*names} else n for n in names}
        self._takes = {name: each for name, each in spelt.items() if takes_all or each in named}
        self._run = run

    @contextlib.contextmanager
    def _as_judged(self, call: _HostCall) -> Iterator[None]:
        """Set the scene of a judged call. Only then do the winner's modules have their names, which others may use."""
        folders = [str(_FOLDER / each) for each in ("source", *self._headers)]
        sys.path.insert(0, folders[0])
        sys.path += folders[1:]
        try:
            with (
                _replacing(sys.modules, self._modules),
                _replacing(os.environ, self._environment),
                call.on_default_stream(),
                self._arrays.as_judged(),
            ):
                yield
        finally:
            for folder in folders:
                sys.path.remove(folder)

    def _by_name(self, returned: Any) -> dict[str, Any]:
        """Return what `run` returned, by the outputs' names. It gives all of them, or those that it does not take."""
        missing = [name for name in self._outputs if name not in self._takes]
        if isinstance(returned, Mapping):
            found, count = dict(returned), len(returned)
        else:
            values = (
                [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
            )
            names = self._outputs if len(values) == len(self._outputs) else missing
            found, count = dict(zip(names, values, strict=False)), len(values)
        if count > len(found) or not set(missing) <= found.keys() <= set(self._outputs):
            raise RuntimeError(f"What run took and returned are not the outputs, {', '.join(self._outputs)}.")
        return found

    def _deliver(self, call: _HostCall, returned: dict[str, Any], views: dict[str, Any]) -> None:
        """Copy each returned output to its buffer in `views`. One that has none becomes its own buffer."""
        arrays, fresh = self._arrays, {}
        extents = [(arrays.address(view), view.nbytes) for view in views.values()]
        for name, value in returned.items():
            value = arrays.settle(call, name, value)
            # A view of a buffer is read now, before a copy overwrites that buffer.
            if not any(0 <= arrays.address(value) - start < size for start, size in extents):
                fresh[name] = value
            elif name not in views:
                views[name] = arrays.copy(value)
            elif (whole := arrays.contiguous(value)) is not value:
                fresh[name] = whole
            elif arrays.address(value) != arrays.address(views[name]):
                views[name][...] = value
        for name, value in fresh.items():
            if name in views:
                views[name][...] = value
            else:
                views[name] = arrays.contiguous(value)
