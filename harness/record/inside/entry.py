"""What the two languages' entry points have in common."""

from dataclasses import dataclass
from typing import Any, Protocol

REPORT = "report.jsonl"
READY, GO = "ready", "go"
"""The process makes the first file when it needs the device, and waits for the second."""
BUILT = "built"
"""The folder with the shared libraries that building made."""
WANTED = "wanted.json"
"""The process leaves this file if it ended for want of a PyTorch extension."""
ARCH_VARIABLE = "KERNEL_MCP_ARCH"
"""In the environment, the GPU's plain architecture, such as sm_90."""
SOURCES = "source"
"""The folder with the candidate's files."""


@dataclass(frozen=True)
class Scene:
    """One case, with its buffers at given addresses."""

    buffers: list[dict[str, Any]]
    """Each one's `name`, `dtype`, `shape`, `direction`, `static`, `alignment`, `padding`, `view`, `address` and
    `nbytes`."""
    scalars: dict[str, int | float]
    inputs: list[dict[str, str]]
    """For each set of values, the files of the buffers that are read."""


class Entry(Protocol):
    """A loaded candidate."""

    def bind(self, scene: Scene) -> None:
        """Make the arguments for the calls that follow."""

    def call(self) -> dict[str, int]:
        """Call it, and return the addresses of outputs that are not in the task's buffers."""

    def release(self) -> None:
        """Let go of what the last call returned."""

    def scratch(self) -> list[tuple[int, int]]:
        """Return the address and size of each range that is allocated, but holds nothing."""


class Rejected(Exception):
    """The candidate does not keep to the contract. The text names the cause and the fix."""

    def __init__(self, message: str, status: str = "runtime_error", line: int | None = None) -> None:
        super().__init__(message)
        self.status, self.line = status, line
