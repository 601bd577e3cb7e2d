"""The simulator's `Bench`: it runs in the jail, and answers the calls that the stand-in runtime forwards."""

import contextlib
import ctypes
import json
import operator
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.backends.sim.faults import Stop, stopping_on_gaps
from harness.backends.sim.stand_in.api import RuntimeApi
from harness.backends.sim.stand_in.errors import CallFailed, Unreplayable
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.log import LogWriter
from harness.model.artifact import Kernel
from harness.model.bench import DATA, LOG, ORDER, DeviceFault
from harness.model.buffers import Buffer
from harness.model.recording import Content, Span

_WORDS = ctypes.POINTER(ctypes.c_uint64)
_HANDLER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, _WORDS, ctypes.c_size_t, _WORDS)


class SimBench:
    """Serves host code on a simulator, which runs a kernel only when something can tell."""

    warm_ups = 1

    def __init__(self, library: Path, records: bool) -> None:
        # The order says what the buffers are, so that a fault here reads as it does in a replay.
        order = json.loads(Path(ORDER).read_bytes())
        self._scenes = iter(order["scenes"])
        self._records, self._lock = records, threading.Lock()
        self._device = LazyDevice({each["symbol"]: Kernel(**each) for each in order["kernels"]})
        self._log = LogWriter(*(Path(name if records else os.devnull) for name in (LOG, DATA)))
        self._api = RuntimeApi(self._device, self._log)
        self._handler = _HANDLER(self._handle)
        self._library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self._library.kernel_mcp_forward_to(self._handler)

    def place(self, buffers: Sequence[tuple[int, int]]) -> None:
        """Make the next scene's buffers. The simulator's own addresses for them are the given ones."""
        described = next(self._scenes)["buffers"]
        with self._device_held():
            self._device.place(
                [Buffer(**{k: b[k] for k in b.keys() & Buffer.model_fields}) for b in described]
            )

    def write(self, address: int, data: bytes) -> None:
        with self._device_held():
            self._device.queue(Content(address, data))

    def repeat(self, address: int, size: int, data: bytes) -> None:
        for start in range(0, size, len(data)):
            self.write(address + start, data[: size - start])

    def read(self, address: int, size: int) -> bytes:
        with self._device_held():
            return self._device.read(Span(address, size))

    def wait(self) -> None:
        if not self._records:
            with self._device_held():
                self._device.finish()

    def begin(self, scratch: Sequence[tuple[int, int]]) -> None:
        """Start a recording. Only `python` candidates have scratch, and they need a GPU."""
        with self._device_held():
            self._device.settle()
            self._log.write("begin")
            for address, size in self._device.live.items():
                self._log.write("block", address=address, size=size)
                data = self._log.store(self._device.read(Span(address, size)))
                self._log.write("prepared", address=address, data=data)
            for module in self._device.modules:
                self._api.kernels.log_variables(module)

    def start_call(self) -> None:
        with self._device_held():
            self._log.write("call")
            self._api.streams.is_logging = True

    def end_call(self, returned: Mapping[str, int]) -> None:
        with self._device_held():
            self._api.streams.is_logging = False
            self._log.write("return", outputs=dict(returned))
            self._log.flush()

    @contextlib.contextmanager
    def _device_held(self) -> Iterator[None]:
        """Keep the host code's other threads out, and report a kernel's fault as the protocol asks."""
        with self._lock:
            try:
                yield
            except Stop as stop:
                raise DeviceFault(stop.failure.message, stop.failure.status, stop.failure.line) from None

    def _handle(self, name: bytes, words: Any, count: int, result: Any) -> int:
        """Answer one call of the runtime with an error code. An exception that leaves here ends the process."""
        with self._device_held(), stopping_on_gaps():
            try:
                result[0] = operator.attrgetter(name.decode())(self._api)(*words[:count]) or 0
            except CallFailed as error:
                self._library.kernel_mcp_explain(str(error).encode())
                return error.code
            except Unreplayable as error:
                self._log.write("unsupported", what=str(error))
                self._log.flush()
                raise Stop("unsupported", f"The host code uses {error}, which cannot be replayed.") from None
        return 0
