"""Has clang outline a source, in a process of its own."""

import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.common.processes import python_command, python_environment
from harness.compile import include_check
from harness.compile.headers import EMPTY_HEADERS, STAND_IN_DIR
from harness.compile.nvcc import NoNvccBuild, Nvcc
from harness.compile.parsing.outline import Outline
from harness.compile.toolchain import Toolchain
from harness.model.errors import MachineError, TaskError
from harness.sandbox import landlock

_TIMEOUT_S = 120
_NOWHERE = Path("/nonexistent")


def read_outline(
    source: str,
    name: str,
    folder: Path | None,
    *,
    has_host: bool = False,
    defines: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    types: Sequence[str] = (),
    instances: Sequence[str] = (),
) -> Outline:
    """Return what a source declares, and resolve some `types` and template `instances` at its end.

    It sees the headers that NVRTC has, or with `has_host` those of g++ and the toolkit. Errors in the source, such as
    a missing header, do not stop it. A source with no `folder` is an agent's, and can include no other file.
    """
    if (
        folder is None
        and not landlock.landlock_version()
        and (line := include_check.first_unsafe_line(source))
    ):
        raise TaskError(f"{name}, line {line}: {include_check.REFUSAL}")
    toolchain = _toolchain()
    major, minor = toolchain.nvrtc_version.split(".")[:2]
    system = list(host_header_dirs() if has_host else (str(STAND_IN_DIR), *toolchain.header_dirs))
    predefined = [f"__CUDACC_VER_MAJOR__={major}", f"__CUDACC_VER_MINOR__={minor}", "__CUDACC_VER_BUILD__=0"]
    if not has_host:
        predefined += ["__CUDACC_RTC__", f"CUDART_VERSION={int(major) * 1000 + int(minor) * 10}"]
    request = {
        "source": source,
        "path": str((folder.resolve() if folder else _NOWHERE) / name),
        "flags": [
            *(f"-D{each}" for each in (*predefined, *defines)),
            *(f"-I{each.resolve()}" for each in include_dirs),
            *(f"-isystem{each}" for each in system),
        ],
        "system": system,
        "built_in": [] if has_host else list(EMPTY_HEADERS),
        "types": types,
        "instances": instances,
        "is_confined": folder is None,
        "timeout_s": _TIMEOUT_S,
    }
    done = _run("harness.compile.parsing.reader", json.dumps(request))
    if done.returncode:
        raise TaskError(f"{name} cannot be parsed: {_last_line(done.stderr)}.")
    return Outline.model_validate_json(done.stdout)


@functools.cache
def host_header_dirs() -> tuple[str, ...]:
    """Return the folders in which nvcc and g++ look for headers."""
    if not (compiler := shutil.which("g++")):
        raise MachineError(
            "Host code needs g++, which is not installed. Install it, as with `apt install g++`."
        )
    try:
        toolkit = Nvcc.find().program.parents[1] / "include"
    except NoNvccBuild:
        toolkit = _NOWHERE
    cuda = [toolkit, toolkit / "cccl"] if toolkit.is_dir() else map(Path, _toolchain().header_dirs)
    said = subprocess.run([compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True).stderr
    own = map(Path, re.findall(r"^ (/\S+)$", said, re.MULTILINE))
    return tuple(str(folder.resolve()) for folder in (*cuda, *own) if folder.is_dir())


@functools.cache
def _toolchain() -> Toolchain:
    """Ask another process, since the server never loads CUDA."""
    done = _run("harness.compile.toolchain", "")
    if done.returncode:
        raise MachineError(_last_line(done.stderr))
    return Toolchain.model_validate_json(done.stdout)


def _run(module: str, given: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        python_command(module), input=given, capture_output=True, text=True, env=python_environment()
    )


def _last_line(errors: str) -> str:
    return errors.strip().rpartition("\n")[2].removeprefix("harness.model.errors.MachineError: ")
