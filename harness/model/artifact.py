"""The results of compiling. The artifact is the only thing that the compiler and the devices share."""

import re
from typing import Literal

from harness.model.frozen import Frozen


class KernelParameter(Frozen):
    """A kernel parameter's type, as the compiler sees it."""

    dtype: str | None
    """An element type's name (the pointee's, for a pointer); `void` for void*; None for vectors and structs."""
    is_pointer: bool
    size: int = 0


class Kernel(Frozen):
    """One compiled kernel: its parameters and the resources that it uses."""

    symbol: str
    """The entry's name in the cubin and the PTX."""
    parameters: tuple[KernelParameter, ...]
    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    tile_threads: int | None = None
    """For a CUDA Tile kernel, the threads that its compiler gave each block."""


class TileModule(Frozen):
    """A file's CUDA Tile kernels, which are compiled and loaded apart from its others."""

    cubin: bytes
    ptx: str


Language = Literal["device", "cuda", "python"]
LANGUAGES: tuple[Language, ...] = ("device", "cuda", "python")
HOST_LIMIT_S = 240.0


class HostCode(Frozen):
    """What building a candidate with host code gave. Only the jail runs it."""

    language: Literal["cuda", "python"]
    built: dict[str, bytes] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Shared libraries by file name: the one that nvcc made, or a Python file's extensions."""
    parameters: tuple[str, ...] = ()
    """The task's parameters in order, as a `cuda` entry point takes them."""
    is_confined: bool = True
    """False where the operator lets host code run with no jail."""
    limit_s: float = HOST_LIMIT_S
    """How long building it, importing it or one call of it may take."""


class Artifact(Frozen):
    """A compiled source file, with everything that a device needs to load and launch it."""

    key: str
    """A hash of the source, options, headers, architecture and toolchain."""
    source: str
    """The text that was compiled. Its lines are the lines of the text that was sent."""
    arch: str
    toolchain: str
    options: tuple[str, ...]
    kernels: dict[str, Kernel]
    """The kernels, by the names that the `@launch` lines use."""
    has_globals: bool
    """Whether the code refers to any of the module's own memory, which keeps its values between launches."""
    cubin: bytes
    ptx: str
    """The PTX, with `.loc` line information. It calls the source file `SOURCE_NAME`."""
    tile: TileModule | None = None
    is_precompiled: bool = False
    host: HostCode | None = None
    """Set for a candidate with host code. Its cubins come with each recording, so `cubin` and `ptx` are empty."""

    def with_libraries(self, built: dict[str, bytes]) -> "Artifact":
        """Return this candidate with host code, with these libraries in place of its own."""
        assert self.host
        return self.model_copy(update={"host": self.host.model_copy(update={"built": built})})

    @property
    def language(self) -> Language:
        return self.host.language if self.host else "device"

    def cubin_of(self, kernel: Kernel) -> bytes:
        """Return the cubin that holds this kernel. CUDA Tile kernels have their own."""
        return self.tile.cubin if self.tile and kernel.tile_threads else self.cubin


SOURCE_NAME = "candidate.cu"
PYTHON_SOURCE_NAME = "candidate.py"

Severity = Literal["error", "warning", "remark"]
BuildStatus = Literal["ok", "compile_error", "timeout", "unsupported"]
"""How a build ended. `unsupported` means that the toolchain is missing, not that the source is wrong."""


class Diagnostic(Frozen):
    """One error, warning or remark from the compiler."""

    severity: Severity
    message: str
    line: int | None = None
    text: str = ""
    """The source line that it points at."""


class Compiled(Frozen):
    """The outcome of compiling. Only `ok` carries an artifact."""

    status: BuildStatus
    artifact: Artifact | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    """The first few diagnostics, errors first."""
    omitted_diagnostics: int = 0
    log: str = ""
    """The compiler's own text, cut to a bounded length."""
    confinement: Literal["landlock", "include_check", "jail", "unconfined"] = "landlock"
    busy_s: float = 0.0
    """How long recording its host code held the device."""


VOID = "void"
"""The `dtype` of a `void*` parameter, which takes any buffer where a vector or struct needs a cast."""


def uses_tensor_cores(artifact: Artifact) -> bool:
    """Return whether the PTX holds any tensor core instruction. For host code it is a guess from the source."""
    if artifact.host:
        return bool(
            re.search(r"mma|\btl\.dot|matmul|gemm|attention|\blinear\(| @ ", artifact.source, re.IGNORECASE)
        )
    return (
        re.search(
            r"\b(?:mma|wgmma|wmma|tcgen05)\.", artifact.ptx + (artifact.tile.ptx if artifact.tile else "")
        )
        is not None
    )
