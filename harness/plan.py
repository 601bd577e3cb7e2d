"""A launch rule worked out for one case: plain numbers, ready for a device."""

from harness.frozen import Frozen

Dim3 = tuple[int, int, int]


class Pointer(Frozen):
    """The address of a task's buffer or of a workspace."""

    name: str


class Launch(Frozen):
    kernel: str
    """As written in the `@launch` line: a key of `Artifact.kernels`."""
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0
    args: tuple[Pointer | bytes, ...] = ()
    """A scalar is its little-endian bytes, already in the parameter's type."""
    cooperative: bool = False
    line: int = 0


class Zero(Frozen):
    """Fill a workspace or an output with zero bytes, inside the timed span."""

    name: str


class Plan(Frozen):
    steps: tuple[Launch | Zero, ...]
    workspaces: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Bytes by name. A workspace is 256-byte aligned."""

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]
