"""What a back end gives the jailed process: a device to run host code on, and a log of that code's work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

LOG, DATA = "recording.jsonl", "recording.bin"
"""The files that a bench writes in the working directory. `harness/record/events.py` gives their format."""
ORDER = "order.json"
"""The file there that tells the jailed process what to do."""
OUTSIDE_THE_JAIL = "Host code has only its own folder for files. Use a relative path, or `tempfile`."
"""Added to an error that the jail may have caused."""


class Bench(Protocol):
    """A device as the jailed process sees it. An address range is a pair: the address and the size."""

    warm_ups: int
    """How many calls to make before those that are recorded."""

    def __init__(self, library: Path, records: bool) -> None:
        """Open the device, with the native `library`. Without `records`, nothing watches the candidate."""

    def place(self, buffers: Sequence[tuple[int, int]]) -> None:
        """Give the task's buffers memory at exactly these ranges, in place of the earlier ones."""

    def write(self, address: int, data: bytes) -> None:
        """Copy to the device, after all the work so far. It is never logged."""

    def repeat(self, address: int, size: int, data: bytes) -> None:
        """Write `data` again and again, until a range of at least its size is full."""

    def read(self, address: int, size: int) -> bytes | bytearray:
        """Copy from the device, after the work of the default stream. It is never logged."""

    def wait(self) -> None:
        """Wait for all the work so far, or leave it for later where nothing can tell."""

    def begin(self, scratch: Sequence[tuple[int, int]]) -> None:
        """Start a recording: log the host code's memory, less the ranges that hold only `scratch`."""

    def start_call(self) -> None:
        """Log the work from here on."""

    def end_call(self, returned: Mapping[str, int]) -> None:
        """Log the end of a call, with the addresses of the outputs that it returned. Flush both files."""


class DeviceFault(Exception):
    """Any method of a bench raises this if a kernel has faulted. The text says how.

    So may a callback from native code, which ends the jailed process at once.
    """

    def __init__(self, message: str, status: str = "runtime_error", line: int | None = None) -> None:
        super().__init__(message)
        self.status, self.line = status, line
