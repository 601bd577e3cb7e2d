"""What compiling leaves: the one thing that the compiler and the devices share."""

from typing import Literal

from harness.frozen import Frozen


class Parameter(Frozen):
    """A kernel parameter's type, as the compiler sees it."""

    dtype: str | None
    """An element type's name (the pointee's, for a pointer); `void` for void*; None for vectors and structs."""
    is_pointer: bool


class Kernel(Frozen):
    symbol: str
    """The entry's name in the cubin and the PTX."""
    parameters: tuple[Parameter, ...]
    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


class Artifact(Frozen):
    key: str
    """A hash of the source, options, headers, architecture and toolchain."""
    source: str
    """The text that was compiled. Its lines are the lines of the text that was sent."""
    arch: str
    toolchain: str
    options: tuple[str, ...]
    kernels: dict[str, Kernel]
    """By the name that the `@launch` lines use."""
    has_globals: bool
    """Whether the code refers to any of the module's own memory, which keeps its values between launches."""
    cubin: bytes
    ptx: str
    """With `.loc` line information; the source's file name is `SOURCE_NAME`."""


SOURCE_NAME = "candidate.cu"


class Diagnostic(Frozen):
    severity: Literal["error", "warning"]
    message: str
    line: int | None = None
    text: str = ""
    """The source line that it points at."""


class Compiled(Frozen):
    """The outcome of compiling. Only `ok` carries an artifact."""

    status: Literal["ok", "compile_error", "timeout"]
    artifact: Artifact | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    """Errors first; the first few only."""
    omitted_diagnostics: int = 0
    log: str = ""
    """The compiler's own text, cut to a bounded length."""
    confinement: Literal["landlock", "include_check"] = "landlock"
