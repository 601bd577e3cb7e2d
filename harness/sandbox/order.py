"""What the caller of a jail and its warden tell each other, as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any, Literal

_LENGTH_BYTES = 4

Cause = Literal["exit", "time", "memory", "disk", "processes"]


@dataclass(frozen=True)
class Limits:
    """What all the processes of a jail may use together. `processes` counts threads too."""

    seconds: float
    memory_bytes: int
    disk_bytes: int
    processes: int


@dataclass(frozen=True)
class Ended:
    """How a jailed command ended: by itself, or at the limit that `cause` names."""

    cause: Cause
    code: int
    """The first process's exit status, or minus the signal that killed it."""
    output: str
    """Standard output and standard error together. The middle of a long one is left out."""


@dataclass(frozen=True)
class Order:
    """A command for the warden to run."""

    command: list[str]
    folder: str
    environment: dict[str, str]
    limits: Limits
    is_confined: bool
    has_gpu: bool
    grants: list[tuple[str, int]]
    waits: bool = False
    """Whether the command waits for a byte on its standard input, which it gets once new `Limits` are in force."""


def encode(message: Order | Limits) -> bytes:
    body = json.dumps(asdict(message)).encode()
    return len(body).to_bytes(_LENGTH_BYTES) + body


def receive(descriptor: int) -> Any:
    """Return the fields of the next message, or None at the end. It reads no further, so polling still works."""
    body = _read(descriptor, int.from_bytes(_read(descriptor, _LENGTH_BYTES)))
    return json.loads(body) if body else None


def _read(descriptor: int, count: int) -> bytes:
    data = b""
    while len(data) < count and (more := os.read(descriptor, count - len(data))):
        data += more
    return data
