"""A launch rule worked out for one case: plain numbers, ready for a device."""

from collections.abc import Callable

from harness.model.frozen import Frozen

Dim3 = tuple[int, int, int]
TENSOR_MAP_BYTES = 128


class Pointer(Frozen):
    """The address of a task's buffer or of a workspace."""

    name: str
    offset: int = 0
    """In bytes."""


class StructValue(Frozen):
    """A struct that is passed by value, and holds addresses."""

    data: bytes
    pointers: dict[int, Pointer]
    """The addresses, by their offsets in `data`."""


def argument_bytes(argument: Pointer | StructValue | bytes, address_of: Callable[[str], int]) -> bytes:
    """Return what a kernel is given for an argument, once its buffers and workspaces have addresses."""
    if isinstance(argument, Pointer):
        return (address_of(argument.name) + argument.offset).to_bytes(8, "little")
    if isinstance(argument, bytes):
        return argument
    data = bytearray(argument.data)
    for offset, pointer in argument.pointers.items():
        data[offset : offset + 8] = argument_bytes(pointer, address_of)
    return bytes(data)


class TensorMap(Frozen):
    """A TMA descriptor, for the device to encode once it has an address. Axes run innermost first."""

    buffer: str
    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for each axis but the innermost."""
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle: int
    offset: int
    l2_promotion: int
    fills_with_nan: bool


Argument = Pointer | TensorMap | StructValue | bytes


class Launch(Frozen):
    """One kernel launch, with its dimensions and arguments worked out."""

    kernel: str
    """The kernel's name as the `@launch` line writes it: a key of `Artifact.kernels`."""
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0
    args: tuple[Argument, ...] = ()
    """The arguments. A scalar is given as its little-endian bytes, already in the parameter's type."""
    cooperative: bool = False
    cluster: Dim3 | None = None
    line: int = 0


class Zero(Frozen):
    """A step that fills a workspace or an output with zero bytes, inside the timed span."""

    name: str


class Plan(Frozen):
    """The steps that run a candidate on one case, and the workspaces that they need."""

    steps: tuple[Launch | Zero, ...]
    workspaces: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Each workspace's size in bytes, by name. A workspace is 256-byte aligned."""

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]
