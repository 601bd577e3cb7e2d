"""Finds the compilers that host code needs, and builds a back end's own library for the jail."""

import contextlib
import functools
import hashlib
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.common.files import write_atomically
from harness.common.installation import cache_folder
from harness.common.processes import temporary_folder
from harness.compile.nvcc import Nvcc
from harness.compile.toolchain import find_toolchain
from harness.model.errors import MachineError

NO_COMPILER = "g++ is not installed. Install it, as with `apt install g++`."


@functools.cache
def find_nvcc() -> Nvcc:
    """Return nvcc, or raise `NoNvccBuild`."""
    return Nvcc.find()


@functools.cache
def cuda_headers() -> tuple[Path, ...]:
    """Return the folders of the CUDA runtime's and the driver's headers."""
    return tuple(map(Path, find_toolchain("landlock").header_dirs))


def nvcc_headers() -> tuple[Path, ...]:
    """Return the folder of nvcc's own headers, if it has one beside it."""
    return tuple(find_nvcc().program.parents[1].glob("include"))


@functools.cache
def native_library(source: Path, include_dirs: Sequence[Path], libraries: Sequence[Path] = ()) -> bytes:
    """Return the shared library of one of our C++ files, which is built once and then cached on disk."""
    parts = [path.read_bytes() for path in sorted(source.parent.glob("*")) if path.suffix in (".cpp", ".h")]
    versions = [(str(path), path.stat().st_mtime) for path in (*include_dirs, *libraries)]
    digest = hashlib.sha256(repr([source.name, parts, versions]).encode()).hexdigest()[:16]
    file = cache_folder() / f"{source.stem}-{digest}.so"
    with contextlib.suppress(OSError):
        return file.read_bytes()
    content = _build(source, include_dirs, libraries)
    with contextlib.suppress(OSError):
        write_atomically(file, content)
    return content


def _build(source: Path, include_dirs: Sequence[Path], libraries: Sequence[Path]) -> bytes:
    if not (compiler := shutil.which("g++")):
        raise MachineError(NO_COMPILER)
    with temporary_folder() as folder:
        made = Path(folder, "library.so")
        command: list[str | Path] = [compiler, "-std=c++17", "-O1", "-shared", "-fPIC", source, "-o", made]
        command += [f"-isystem{path}" for path in include_dirs]
        command += [word for path in libraries for word in (path, "-Xlinker", f"-rpath={path.parent}")]
        done = subprocess.run(command, capture_output=True, errors="replace")
        if done.returncode:
            raise MachineError(f"g++ cannot build {source.name}: {done.stderr[:1000]}")
        return made.read_bytes()
