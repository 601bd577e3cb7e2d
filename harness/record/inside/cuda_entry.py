"""Calls a `cuda` candidate, through the function that `harness/record/entry.cu` adds to it."""

import ctypes
import itertools
import re
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from harness.model.bench import DeviceFault
from harness.record.inside.entry import BUILT, Rejected, Scene

LIBRARY = "candidate.so"
_copies = itertools.count()


class CudaEntry:
    """A newly loaded copy of the candidate's library, with static variables of its own."""

    def __init__(self, parameters: Sequence[str]) -> None:
        self._parameters, self._arguments = parameters, b""
        copy = shutil.copyfile(Path(BUILT, LIBRARY), Path(f"candidate-{next(_copies)}.so").resolve())
        try:
            self._function = ctypes.CDLL(str(copy)).kernel_mcp_call
        except OSError as error:
            if missing := re.search(r"undefined symbol: _*(cu\w+)", str(error)):
                raise Rejected(
                    f"{missing[1]} is not available on this device. It needs a GPU.", "unsupported"
                ) from None
            raise Rejected(f"The library does not load: {str(error).partition(': ')[2]}.") from None
        self._function.restype = ctypes.c_char_p

    def bind(self, scene: Scene) -> None:
        values = {buffer["name"]: buffer["address"] for buffer in scene.buffers} | scene.scalars
        self._arguments = b"".join(_slot(values[name]) for name in self._parameters)

    def call(self) -> dict[str, int]:
        if problem := self._function(self._arguments):
            raise DeviceFault(problem.decode(errors="replace"))
        return {}

    def release(self) -> None:
        """Do nothing: the outputs are written in place."""

    def scratch(self) -> list[tuple[int, int]]:
        return []


def _slot(value: int | float) -> bytes:
    """Return a `kernel_mcp::Slot`: the value as an integer's bits, and as a double."""
    return struct.pack("<Qd", value % 2**64 if isinstance(value, int) else 0, value)
