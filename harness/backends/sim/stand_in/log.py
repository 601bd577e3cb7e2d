"""Writes the log from which the worker reads recordings."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from harness.model.recording import Copy, Fill, KernelLaunch, Step, Upload


class LogWriter:
    """A log of events, one JSON object a line, and the data file that holds their bytes."""

    def __init__(self, log: Path, data: Path) -> None:
        self._log, self._data = log.open("w"), data.open("wb")
        self._slices: dict[bytes, tuple[int, int]] = {}

    def write(self, op: str, **fields: object) -> None:
        self._log.write(json.dumps({"op": op, **fields}) + "\n")

    def store(self, data: bytes) -> tuple[int, int]:
        """Return the offset and size of these bytes in the data file, adding them if they are new."""
        digest = hashlib.sha256(data).digest()
        if digest not in self._slices:
            self._slices[digest] = self._data.tell(), len(data)
            self._data.write(data)
        return self._slices[digest]

    def write_step(self, step: Step, stream: Mapping[str, object]) -> None:
        """Log a step, with the fields that name its stream."""
        if isinstance(step, Fill | Copy):
            fields = {name: value for name, value in asdict(step).items() if name != "after"}
            self.write("fill" if isinstance(step, Fill) else "copy", **fields, **stream)
        elif isinstance(step, KernelLaunch):
            self.write(
                "launch",
                module=step.module,
                symbol=step.symbol,
                grid=step.grid,
                block=step.block,
                shared_bytes=step.shared_bytes,
                parameters=step.parameters.hex(),
                attributes=[(number, value.hex()) for number, value in step.attributes],
                **stream,
            )
        else:
            op = "upload" if isinstance(step, Upload) else "read"
            self.write(op, address=step.content.address, data=self.store(step.content.data), **stream)

    def flush(self) -> None:
        self._data.flush()
        self._log.flush()
