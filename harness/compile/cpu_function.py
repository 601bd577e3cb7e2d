"""Runs a C++ function on the CPU as a task's reference. Tasks import `CpuFunction`, so it keeps its name and place."""

from __future__ import annotations

import hashlib
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.common.installation import cache_folder
from harness.compile.nvcc import NoNvccBuild, Nvcc
from harness.compile.parsing.parser import host_header_dirs
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.task import load_task
from harness.task.numbers import evaluate

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_MAIN = Path(__file__).with_name("cpu_main.cpp")
_TIMEOUT_S = 600
_ERROR = re.compile(
    r"^(?:(\S+?)[(:](\d+)\S* (?:fatal |catastrophic )?error[^:]*: |.*(?=undefined reference))(.*)", re.M
)
_MOST_ERRORS = 8


class CpuFunction:
    """The `kernel_mcp_reference` of a C++ file in a task's folder. Each call is a new process.

    `slots` has the buffers and scalars that it takes, in order, each with the type in which it takes it, or None for
    a struct's own bytes. Outputs start as zeros.
    """

    def __init__(self, file: Path, slots: Mapping[str, str | None]) -> None:
        self._file, self._slots = file, slots
        self._task, self._program = load_task(file.parent), build_cpu_function(file)

    def __call__(self, **given: Any) -> dict[str, Array]:
        import numpy as np

        written = {buffer.name: buffer for buffer in self._task.cases[0].buffers if buffer.is_written}
        arrays = {}
        for name, dtype in self._slots.items():
            if name not in given:
                buffer = written[name]
                shape = [int(evaluate(axis, given)) for axis in self._task.shapes[name]]
                array = np.zeros([*shape, *buffer.shape[len(shape) :]], buffer.element.numpy)
            else:
                array = np.asarray(given[name])
                array = array.view(array.real.dtype) if array.dtype.kind == "c" else array
            arrays[name] = array.astype(ELEMENT_TYPES[dtype].numpy) if dtype else array
        results, outputs = self._run(arrays, written), {}
        for name, array in arrays.items():
            if name in written:
                output = np.frombuffer(results[: array.nbytes], array.dtype).reshape(array.shape)
                element = written[name].element
                # An answer that is finer than the buffer's type is not rounded to it.
                is_finer = element.is_float and array.itemsize > element.size
                outputs[name], results = (
                    output.astype(np.float64) if is_finer else output,
                    results[array.nbytes :],
                )
        return outputs

    def _run(self, arrays: Mapping[str, Array], written: Mapping[str, object]) -> memoryview:
        parts = (
            part
            for name, array in arrays.items()
            for part in (struct.pack("=QQ", array.nbytes, name in written), array.tobytes())
        )
        try:
            done = subprocess.run(
                [self._program], input=b"".join(parts), capture_output=True, timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise TaskError(f"{self._file.name} took over {_TIMEOUT_S} s. Use a smaller case.") from None
        if done.returncode == -signal.SIGSEGV:
            raise TaskError(
                f"{self._file.name} crashed, probably outside a buffer. Check the buffers' shapes."
            )
        if done.returncode or len(done.stdout) != sum(
            a.nbytes for name, a in arrays.items() if name in written
        ):
            said = done.stderr[-400:].decode(errors="replace").strip()
            raise TaskError(f"{self._file.name} ended early, with status {done.returncode}. {said}".strip())
        return memoryview(done.stdout)


def build_cpu_function(file: Path) -> Path:
    """Return the program of a C++ reference, which is built once and then cached. A .cu file needs nvcc."""
    digest = hashlib.sha256(file.suffix.encode() + file.read_bytes() + _MAIN.read_bytes()).hexdigest()
    program = cache_folder() / f"reference-{digest[:32]}" / "program"
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            made = Path(folder, program.name)
            command = [*_compiler(file), "-O2", "-std=c++17", "-w", str(file), str(_MAIN), "-o", str(made)]
            done = subprocess.run(command, capture_output=True, errors="replace")
            if done.returncode:
                found = [
                    f"{Path(name).name}, line {line}: {message}" if name else message
                    for name, line, message in _ERROR.findall(done.stderr)
                ]
                errors = "\n  ".join(list(dict.fromkeys(found))[:_MOST_ERRORS]) or done.stderr[-500:]
                raise TaskError(f"The C++ reference does not compile:\n  {errors}")
            made.replace(program)
    return program


def _compiler(file: Path) -> list[str]:
    if not (compiler := shutil.which("g++")):
        raise TaskError(
            "A C++ reference needs g++, which is not installed. Install it, as with `apt install g++`."
        )
    if file.suffix != ".cu":
        return [compiler, "-ffp-contract=off", *(f"-idirafter{folder}" for folder in host_header_dirs())]
    try:
        nvcc = Nvcc.find().program
    except NoNvccBuild as error:
        raise TaskError(f"A C++ reference from a .cu file needs nvcc. {error}") from None
    options = ["--expt-relaxed-constexpr", "--cudadevrt=none", "-Xcompiler=-ffp-contract=off"]
    return [str(nvcc), f"--compiler-bindir={compiler}", *options, f"-L{nvcc.parents[1]}/lib"]
