"""CUDA Tile C++. NVRTC leaves its kernels as Tile IR, and `tileiras` makes a cubin of that."""

import base64
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.common.processes import temporary_folder
from harness.compile.cubin import Cubin
from harness.compile.diagnostics import CompilerMessage
from harness.compile.ptx import Resources
from harness.compile.toolchain import Toolchain
from harness.launch.lexer import scan
from harness.model.artifact import SOURCE_NAME, TileModule
from harness.sandbox import landlock

NVRTC_OPTIONS = ("--enable-tile", "--std=c++20")
NOT_INSTALLED = (
    "CUDA Tile kernels need CUDA 13 and the extra `tile`, which this server lacks. The operator can add it with "
    "`pip install '.[tile]'` in kernel-mcp's checkout, or build this source elsewhere with "
    "`kernel-mcp precompile`. Until then, write ordinary CUDA."
)
OLDEST_ARCH = 80
_REGISTER_COUNT, _FRAME_SIZE = 0x2F, 0x11
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
_REMARK = re.compile(r"^ *remark\[(\w+)\]: (.*)\n(?: *--> (.*)\n)?((?: *[|=].*\n)*)", re.MULTILINE)
_PLACE = re.compile(rf'(?:/|"){re.escape(SOURCE_NAME)}":([0-9]{{1,9}})')


def uses_tile(source: str) -> bool:
    return (
        "tile" in source and re.search(r"\b__tile_global__\b|\bcuda_tile\.h", scan(source).code) is not None
    )


@dataclass(frozen=True)
class Assembled:
    """The Tile compiler's messages, and its module unless it failed."""

    module: TileModule | None
    findings: list[CompilerMessage]


@dataclass(frozen=True)
class Assembler:
    """The `tileiras` program, which compiles Tile IR to a cubin."""

    program: Path
    version: str

    @classmethod
    def find(cls, toolchain: Toolchain) -> "Assembler | None":
        """Find the `tileiras` beside NVRTC. Only one of the same release can read NVRTC's Tile IR."""
        homes = Path(toolchain.library).resolve().parents[1:4]
        program = next((home / "bin/tileiras" for home in homes if (home / "bin/tileiras").is_file()), None)
        if program is None or not any(
            (Path(each) / "cuda_tile.h").is_file() for each in toolchain.header_dirs
        ):
            return None
        try:
            banner = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        version = re.search(rf"\bV({re.escape(toolchain.nvrtc_version)}\.[0-9]+)", banner)
        return cls(program, version[1]) if version else None

    def assemble(
        self, tile_ir: bytes, arch: str, confined: bool, timeout_s: float, memory_bytes: int
    ) -> Assembled:
        """Compile Tile IR in a child process, raising as `run_confined` does.

        The process is confined because its errors quote any file that a #line names.
        """
        with temporary_folder() as name:
            folder = Path(name)
            (folder / "in").write_bytes(tile_ir)
            command = [str(self.program), f"--gpu-name={arch.rstrip('af')}", "--lineinfo", "--remarks=all"]
            home = self.program.parents[1]

            def work() -> tuple[str, str]:
                done = subprocess.run(
                    [*command, "--output-file=out", "in"],
                    cwd=folder,
                    env={"TMPDIR": name, "PATH": str(self.program.parent), "MALLOC_ARENA_MAX": "2"},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
                cubin = b"" if done.returncode else (folder / "out").read_bytes()
                return done.stdout[: 1 << 20].decode(errors="replace"), base64.b64encode(cubin).decode()

            runnable = [path for path in (home, *map(Path, _SYSTEM_LIBRARIES)) if os.access(path, os.X_OK)]
            log, cubin = landlock.run_confined(
                work,
                access=landlock.FileAccess(run=runnable, write=[folder]) if confined else None,
                timeout_s=timeout_s,
                memory_bytes=memory_bytes,
            )
        if not cubin:
            return Assembled(None, list(read_errors(log)))
        data = base64.b64decode(cubin)
        # With line information, the cubin keeps the PTX that it was assembled from.
        ptx = Cubin(data).content(".nv_debug_ptx_txt").replace(b"\0", b"\n").decode(errors="replace")
        return Assembled(TileModule(cubin=data, ptx=ptx), list(read_remarks(log)))


def read_resources(module: TileModule, symbol: str) -> Resources:
    cubin = Cubin(module.cubin)
    body = module.ptx.partition(f".entry {symbol}")[2].partition(".entry ")[0]
    # Tile code has no local arrays, so its whole frame is spills.
    frame = cubin.function_attribute(_FRAME_SIZE).get(symbol, 0)
    return Resources(
        registers=cubin.function_attribute(_REGISTER_COUNT).get(symbol, 0),
        static_shared_bytes=sum(map(int, re.findall(r"^\.shared [^;\[]*\[([0-9]+)\]", body, re.MULTILINE))),
        stack_bytes=frame,
        spill_store_bytes=frame,
        spill_load_bytes=frame,
    )


def read_remarks(log: str) -> Iterator[CompilerMessage]:
    for result, text, place, details in _REMARK.findall(log):
        notes = re.findall(r"= (?:note|reason): (?:loc\(.*?\): )?(?:Instruction = )?(.*)", details)
        message = f"{text}: {', '.join(notes)}" if notes else text
        yield CompilerMessage("warning" if result == "failed" else "remark", message, _line(place))


def read_errors(log: str) -> Iterator[CompilerMessage]:
    """Yield the errors in the log of `tileiras`, but never a source line that they quote."""
    errors = re.findall(
        r"^(?:(?:#cuda_tile|loc\(|ptxas)(.*?)[: ] ?)?(?:error|fatal) *: (.*)", log, re.MULTILINE
    )
    specific = [error for error in errors if not error[1].startswith("failed to compile Tile IR")]
    for place, text in specific or errors or [("", "it stopped without a message. Use smaller tiles.")]:
        yield CompilerMessage("error", f"The Tile compiler: {text}", _line(place))


def _line(place: str) -> int | None:
    match = _PLACE.search(place)
    return int(match[1]) if match else None
