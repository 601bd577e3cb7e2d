"""What each language needs of this machine, beyond what `device` does."""

import importlib.util
import shutil

from harness.common.installation import cuda_major, extra_command
from harness.compile.nvcc import NoNvccBuild
from harness.model.artifact import Language
from harness.record.native import NO_COMPILER, find_nvcc
from harness.sandbox.jail import why_no_jail

_UNCONFINED = "On a disposable host, the operator may instead pass --unconfined."


def what_is_lacking(language: Language, is_hardware: bool, is_confined: bool = True) -> str | None:
    """Return why this language cannot be judged here, with the fix, or None if it can."""
    if language == "device":
        return None
    if language == "python" and not is_hardware:
        return "It needs a GPU, and this is the simulator."
    if is_confined and (reason := why_no_jail()):
        return f"{reason} {_UNCONFINED}"
    if not shutil.which("g++"):
        return NO_COMPILER
    if language == "python":
        has_arrays = any(map(importlib.util.find_spec, ("torch", "cupy")))
        return None if has_arrays else f"It needs PyTorch or CuPy. Run: {extra_command('torch')}"
    try:
        version = find_nvcc().version
    except NoNvccBuild as error:
        return str(error)
    if int(version.partition(".")[0]) > cuda_major():
        return (
            f"nvcc {version} is too new for CUDA {cuda_major()}'s drivers. Put that release's first on PATH."
        )
    return None
