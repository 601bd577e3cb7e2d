"""What an exported module needs to call a winner's host code. Its text follows that of `runtime.py` there."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernel_mcp.export.runtime import _GPUS, _Call, _cu, _driver, _made

_FOLDER = Path(__file__).resolve().parent
_DEFAULT_STREAMS = (0, 1)
_WITHOUT_TIMING = 2


class _Host:
    """A winner's host code, which is loaded by its first call and may keep state from then on."""

    def __init__(self, archs: Sequence[str], statics: Sequence[str]) -> None:
        self.archs: dict[str, Sequence[str]] = dict.fromkeys(archs, ())
        self.optional: dict[str, tuple[int, int]] = {}
        """The outputs that a caller may leave out, each with its alignment and its padding in bytes."""
        self.statics = statics
        self.lock = threading.RLock()
        self._ordinal: int | None = None
        self._first: dict[str, tuple[object, Any]] = {}

    def admit(self, call: _HostCall) -> None:
        """Refuse a call for which the state that the first one left would be wrong."""
        if self._ordinal is None:
            self._ordinal = call.ordinal
            # The arrays are kept, so that no other can take their addresses.
            self._first = {name: (call.place(name), call.given[name]) for name in self.statics}
        if call.ordinal != self._ordinal:
            raise ValueError(
                f"The host code first ran on GPU {self._ordinal}, and may keep memory there. "
                "Use a process for each GPU."
            )
        for name, (place, _) in self._first.items():
            if call.place(name) != place:
                raise ValueError(
                    f"{name} is static, and the host code may keep what it made of the first call's. "
                    "Pass that array again, or export with another --name for each set of static inputs."
                )

    def enter(self, call: _HostCall) -> Any:
        """Run the host code inside `call.on_default_stream()`, and return what `launch` returns."""
        raise NotImplementedError


class _HostCall(_Call):
    """One call of the host code, behind the checks that a launch rule has."""

    def __init__(
        self,
        host: _Host,
        stream: Any,
        buffers: Sequence[tuple[str, Any, str, int, bool]],
        accepts_empty: bool = False,
    ) -> None:
        present = [each for each in buffers if each[1] is not None or each[0] not in host.optional]
        if not present:
            raise TypeError(f"launch() needs {buffers[0][0]}.")
        super().__init__(host.archs, stream, present, accepts_empty)
        self._host = host
        self.ordinal = next(ordinal for ordinal, gpu in _GPUS.items() if gpu is self._gpu)
        self.stream = self._stream.value or 0
        self.given = {name: array for name, array, *_ in present}
        self.dtypes = {name: dtype for name, _, dtype, *_ in buffers}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.strided: dict[str, tuple[list[int], list[int]]] = {}
        """The shape and strides with which Python sees a strided buffer. In `shapes` it is flat."""
        self.scalars: dict[str, Any] = {}

    def scalar(self, name: str, value: Any, dtype: str, *axes: tuple[str, int, int]) -> Any:
        self.scalars[name] = super().scalar(name, value, dtype, *(a for a in axes if a[0] in self.given))
        return self.scalars[name]

    def require_shape(self, name: str, *wanted: int) -> None:
        self.shapes[name] = wanted
        if name in self.given:
            super().require_shape(name, *wanted)
        elif min(wanted) < self._least_size:
            raise ValueError(
                f"The scalars give {name} the shape {wanted}, which the kernel was not checked on."
            )

    def extent(self, name: str) -> tuple[int, int]:
        """Return a given buffer's address and its size in bytes."""
        return self._arrays[name].address, self._arrays[name].nbytes

    def place(self, name: str) -> tuple[int, tuple[int, ...]]:
        return self._arrays[name].address, self.shapes[name]

    def enter(self) -> Any:
        _cu("cuCtxPushCurrent_v2", self._gpu.context)
        try:
            capture = ctypes.c_int()
            _cu("cuStreamIsCapturing", self._stream, ctypes.byref(capture))
            if capture.value:
                raise RuntimeError(
                    "launch() runs host code on the default stream, which a CUDA graph cannot capture. "
                    "Call it outside the capture."
                )
            with self._host.lock:
                self._host.admit(self)
                for warning in self._warnings:
                    warnings.warn(warning, RuntimeWarning, stacklevel=3)
                return self._host.enter(self)
        finally:
            _made(ctypes.c_void_p, "cuCtxPopCurrent_v2")

    @contextlib.contextmanager
    def on_default_stream(self) -> Iterator[None]:
        """Put the block's work on the default stream between the caller's earlier and later work."""
        if self.stream in _DEFAULT_STREAMS:
            yield
            return
        event = _made(ctypes.c_void_p, "cuEventCreate", _WITHOUT_TIMING)
        try:
            _cu("cuEventRecord", event, self._stream)
            _cu("cuStreamWaitEvent", None, event, 0)
            try:
                yield
            finally:  # Host code that fails may have queued some of its work.
                _cu("cuEventRecord", event, None)
                _cu("cuStreamWaitEvent", self._stream, event, 0)
        finally:
            _driver().cuEventDestroy_v2(event)
