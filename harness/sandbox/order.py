"""What the caller of a jail and its warden tell each other, as JSON."""

from dataclasses import dataclass
from typing import Literal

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
