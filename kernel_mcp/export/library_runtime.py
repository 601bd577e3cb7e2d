"""What an exported module needs to build and call a `cuda` winner. Its text follows that of `host_runtime.py`."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_mcp.export.host_runtime import _FOLDER, _Host, _HostCall
from kernel_mcp.export.runtime import _driver


def _find_nvcc() -> str | None:
    """Look on PATH, then in a CUDA toolkit, then in NVIDIA's wheel."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    homes += [str(home) for folder in sys.path for home in Path(folder).glob("nvidia/cu[0-9]*")]
    programs = ["nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
    found = next(filter(None, map(shutil.which, programs)), None)
    return str(Path(found).absolute()) if found else None


def _output_of(command: Sequence[str]) -> str:
    done = subprocess.run(command, cwd=_FOLDER, capture_output=True, errors="replace")
    if done.returncode:
        raise RuntimeError(
            f"nvcc cannot build the source in {_FOLDER}:\n{(done.stdout + done.stderr)[-4000:]}"
        )
    return done.stdout + done.stderr


class _Library(_Host):
    """A `cuda` winner: a shared library, with a C function that calls its entry point."""

    def __init__(
        self,
        file: str,
        symbol: str,
        parameters: Sequence[str],
        statics: Sequence[str],
        archs: Sequence[str],
        arguments: Sequence[str],
        libraries: Sequence[str],
    ) -> None:
        """`arguments` are nvcc's, less the output and the `libraries` to link."""
        super().__init__(archs, statics)
        self._file, self._symbol, self._parameters = file, symbol, parameters
        self._arguments, self._libraries = arguments, libraries
        self._function: Any = None

    def enter(self, call: _HostCall) -> None:
        self._function = self._function or self._load()
        values = [call.scalars[n] if n in call.scalars else call.extent(n)[0] for n in self._parameters]
        # Each slot holds its value as an integer's bits, and as a double.
        slots = b"".join(struct.pack("<Qd", v % 2**64 if isinstance(v, int) else 0, v) for v in values)
        with call.on_default_stream():
            if problem := self._function(slots):
                raise RuntimeError(problem.decode(errors="replace"))

    def _load(self) -> Any:
        own = _FOLDER / self._file
        file = own if own.exists() else self._built()
        ctypes.CDLL(_driver()._name, ctypes.RTLD_GLOBAL)  # The library may call the driver unlinked.
        try:
            function = getattr(ctypes.CDLL(str(file)), self._symbol)
        except (OSError, AttributeError) as error:
            raise RuntimeError(
                f"The library does not load: {error}. Remove {file}, or build it again."
            ) from None
        function.restype = ctypes.c_char_p
        return function

    def _built(self) -> Path:
        """Return the cached library, building it first if the sources or nvcc have changed."""
        if not (nvcc := _find_nvcc()):
            raise RuntimeError(
                f"There is no {_FOLDER / self._file}, and no nvcc to build it. Put nvcc on PATH, or build it "
                "elsewhere with the command at the top of this module."
            )
        digest = hashlib.sha256(
            repr([_FOLDER, self._arguments, nvcc, _output_of([nvcc, "--version"])]).encode()
        )
        for path in sorted(p for part in ("entry", "source", "include") for p in (_FOLDER / part).rglob("*")):
            if path.is_file():
                digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
        cache = (
            Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
            / "kernel-mcp/exports"
        )
        file = cache / f"{digest.hexdigest()[:32]}-{self._file}"
        if file.exists():
            return file
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                made = Path(folder, self._file)
                _output_of([nvcc, *self._arguments, *self._linking(nvcc), "-o", str(made)])
                made.replace(file)
        except OSError as error:
            raise RuntimeError(f"Cannot build in {cache}: {error.strerror}. Set XDG_CACHE_HOME.") from None
        return file

    def _linking(self, nvcc: str) -> list[str]:
        """Return the options that link the toolkit's libraries, which in a wheel have only versioned names."""
        # What is on PATH may be a script that starts nvcc. A dry run tells where the toolkit really is.
        here = re.search(r"_HERE_=(.+)", _output_of([nvcc, "--dryrun", "--cubin", "source/candidate.cu"]))
        home = (Path(here[1]) if here else Path(nvcc).parent).resolve().parent
        options = [f"-L{home}/lib"]
        for name in self._libraries:
            file = min(home.glob(f"lib*/lib{name}.so*"), default=None)
            options.append(f"-Xlinker={file},-rpath={file.parent}" if file else f"-l{name}")
        return options
