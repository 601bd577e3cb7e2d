"""The runtime's streams and events, and the logging of what is queued on them."""

import itertools

from harness.backends.sim.stand_in.errors import INVALID_HANDLE, CallFailed
from harness.backends.sim.stand_in.lazy_device import LazyDevice
from harness.backends.sim.stand_in.log import LogWriter
from harness.model.recording import Content, HostRead, Span, Step

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2


class StreamCalls:
    """Queues steps on the device. While `is_logging`, it logs each with its stream, and each synchronization."""

    def __init__(self, device: LazyDevice, log: LogWriter) -> None:
        self._device, self._log = device, log
        self.is_logging = False
        self._streams = {0: True, _PER_THREAD_STREAM: True}
        """Whether each stream is a blocking one."""
        self._events: set[int] = set()
        self._handles = itertools.count(0x1000)

    def create_stream(self, is_blocking: int) -> int:
        self._streams[handle := next(self._handles)] = bool(is_blocking)
        return handle

    def is_blocking(self, stream: int) -> int:
        return int(self._fields_of(stream)["blocking"])

    def destroy_stream(self, stream: int) -> None:
        if stream <= _PER_THREAD_STREAM or self._streams.pop(stream, None) is None:
            raise CallFailed(INVALID_HANDLE, "the stream does not exist")

    def create_event(self) -> int:
        self._events.add(handle := next(self._handles))
        return handle

    def destroy_event(self, event: int) -> None:
        self._events.remove(self._event(event))

    def mark(self, event: int, stream: int) -> None:
        self.note("mark", event=self._event(event), **self._fields_of(stream))

    def wait(self, event: int, stream: int) -> None:
        self.note("wait", event=self._event(event), **self._fields_of(stream))

    def sync_stream(self, stream: int) -> None:
        self.note("sync_stream", **self._fields_of(stream))

    def sync_event(self, event: int) -> None:
        self.note("sync", event=self._event(event))

    def sync_device(self) -> None:
        self.note("sync")

    def _fields_of(self, handle: int) -> dict[str, int]:
        """Return the fields that name a stream in the log."""
        stream = 0 if handle == _LEGACY_STREAM else handle
        if stream not in self._streams:
            raise CallFailed(INVALID_HANDLE, "the stream does not exist")
        return {"stream": stream, "blocking": self._streams[stream]}

    def _event(self, handle: int) -> int:
        if handle not in self._events:
            raise CallFailed(INVALID_HANDLE, "the event does not exist")
        return handle

    def read(self, span: Span, stream: int) -> bytes:
        """Run all the work so far, and return some of the device's memory."""
        fields, data = self._fields_of(stream), self._device.read(span)
        if self.is_logging:
            self._log.write_step(HostRead(Content(span.address, data)), fields)
        return data

    def submit(self, step: Step, stream: int) -> None:
        fields = self._fields_of(stream)
        self._device.queue(step)
        if self.is_logging:
            self._log.write_step(step, fields)

    def note(self, op: str, **fields: object) -> None:
        if self.is_logging:
            self._log.write(op, **fields)
