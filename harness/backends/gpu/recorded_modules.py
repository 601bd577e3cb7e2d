"""Loads a recording's modules, and gives their variables the contents that the host code left in them."""

import bisect
import contextlib
import hashlib
import struct
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from harness.backends.gpu.driver import CudaError, call, cu
from harness.backends.gpu.memory import download, upload
from harness.backends.gpu.recorded_cubins import CubinFacts, inspect_cubin
from harness.backends.gpu.stream import LoadedModule
from harness.backends.interface import Unloadable
from harness.model.failure import Failure
from harness.model.recording import Module, Recording, SavedVariable, Span

_RELOADED_BYTES = 1 << 20
"""A module up to this size is loaded anew for each trial, as a `device` candidate's is. Larger ones are slow to."""
_KEPT_BYTES = 1 << 30


def stays_loaded(module: Module) -> bool:
    return len(module.image) > _RELOADED_BYTES


class _Loaded:
    """A module in this process, with what its variables held when it was loaded."""

    def __init__(self, image: bytes, facts: CubinFacts) -> None:
        self.module, self.facts, self.nbytes = LoadedModule(image), facts, len(image)
        self._variables: dict[str, tuple[int, bytes]] = {}
        # The cubin's own list, since the recording could leave out a variable in which it keeps answers.
        for name in facts.variables:
            with contextlib.suppress(CudaError):  # It is shared memory, or one kernel's constants.
                address, size = self.module.variable(name)
                self._variables[name] = address, download(address, (size,), np.dtype(np.uint8)).tobytes()

    def find(self, variable: SavedVariable) -> tuple[int, bytes]:
        """Return a variable's address here, and its first contents."""
        if len(self._variables.get(variable.name, (0, b""))[1]) != variable.span.size:
            message = f"The recording is damaged: its module has no such variable as {variable.name[:80]}."
            raise Unloadable(Failure(status="runtime_error", message=message))
        return self._variables[variable.name]

    def reset(self) -> None:
        for address, data in self._variables.values():
            upload(address, np.frombuffer(data, np.uint8))


class ModuleShelf:
    """The large modules that stay loaded between trials. No two candidates share one."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, int, str], _Loaded] = OrderedDict()
        self._known: dict[int, tuple[bytes, str, CubinFacts]] = {}

    def take(self, owner: str, number: int, module: Module) -> _Loaded:
        digest, facts = self._study(module.image)
        return self._kept.pop((owner, number, digest), None) or _Loaded(module.image, facts)

    def put_back(self, owner: str, number: int, module: Module, loaded: _Loaded) -> None:
        if not stays_loaded(module):
            loaded.module.unload()
            return
        loaded.reset()  # Its variables may hold an answer.
        self._kept[owner, number, self._study(module.image)[0]] = loaded
        while sum(each.nbytes for each in self._kept.values()) > _KEPT_BYTES:
            self._kept.popitem(last=False)[1].module.unload()

    def _study(self, image: bytes) -> tuple[str, CubinFacts]:
        if id(image) not in self._known:
            if sum(len(known[0]) for known in self._known.values()) > _KEPT_BYTES:
                self._known.clear()
            self._known[id(image)] = image, hashlib.sha256(image).hexdigest(), inspect_cubin(image)
        return self._known[id(image)][1:]


class RecordedModules:
    """One recording's modules, loaded. Their variables are the only things that lie elsewhere than they did."""

    def __init__(self, shelf: ModuleShelf, owner: str, recording: Recording) -> None:
        self._shelf, self._owner, self._modules = shelf, owner, recording.modules
        self._loaded = {number: shelf.take(owner, number, module) for number, module in self._modules.items()}
        found = [(self._loaded[n], each) for n, module in self._modules.items() for each in module.variables]
        self._moves = sorted((each.span, loaded.find(each)[0]) for loaded, each in found)
        self._restore(found)

    def function(self, module: int, symbol: str, shared_bytes: int) -> Any:
        function = self._loaded[module].module.function(symbol, shared_bytes)
        cu.cuFuncSetAttribute(
            function, cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1
        )
        return function

    def moved(self, address: int) -> int:
        """Return where a recorded address lies here."""
        place = bisect.bisect_right(self._moves, address, key=lambda move: move[0].address)
        if place and self._moves[place - 1][0].holds(Span(address, 1)):
            return self._moves[place - 1][1] + address - self._moves[place - 1][0].address
        return address

    def with_moved_addresses(self, data: bytes) -> bytes:
        """Return bytes in which each aligned word that points into a variable points to where it lies here."""
        if not self._moves:
            return data
        words, result = np.frombuffer(data, "<u8", len(data) // 8), bytearray(data)
        for place in np.flatnonzero((words >= self._moves[0][0].address) & (words < self._moves[-1][0].end)):
            struct.pack_into("<Q", result, 8 * int(place), self.moved(int(words[place])))
        return bytes(result)

    def release(self) -> None:
        while self._loaded:
            number, loaded = self._loaded.popitem()
            self._shelf.put_back(self._owner, number, self._modules[number], loaded)

    def _restore(self, variables: Iterable[tuple[_Loaded, SavedVariable]]) -> None:
        for loaded, variable in variables:
            address, fresh = loaded.find(variable)
            data = bytearray(self.with_moved_addresses(variable.data or fresh))
            for offset in loaded.facts.addresses_in.get(variable.name, ()):
                data[offset : offset + 8] = fresh[offset : offset + 8]
            if data != fresh:
                upload(address, np.frombuffer(data, np.uint8))
        call(cu.cuCtxSynchronize())
