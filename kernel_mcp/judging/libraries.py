"""Finds the packages and C++ libraries that a published solution needs, or says that one is not installed."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kernel_mcp.errors import Refusal

PACKAGES = {
    "triton": ("triton", "triton"),
    "tilelang": ("tilelang", "tilelang"),
    "cute_dsl": ("cutlass", "nvidia-cutlass-dsl"),
    "cutile": ("cuda.tile", "cuda-tile"),
    "cudnn_frontend": ("cudnn", "nvidia-cudnn-frontend"),
    "tvm-ffi": ("tvm_ffi", "apache-tvm-ffi"),
    "flashinfer": ("flashinfer", "flashinfer-python"),
    "cupy": ("cupy", "cupy-cuda13x"),
    "numba": ("numba", "numba-cuda"),
}
"""For each language, the module that it imports and the package that has it."""

_WHEEL_HEADERS = {
    "cutlass": ("cutlass/cutlass.h", "nvidia-cutlass", "cutlass_library/source/include"),
    "cudnn": ("cudnn.h", "nvidia-cudnn-cu13", "nvidia/cudnn/include"),
}
"""For each library that CUDA's toolkit lacks: a header, a package that has it, and the folder in that package."""
_SYSTEM_HEADERS = (
    "/usr/include",
    "/usr/include/*-linux-gnu",
    "/usr/local/include",
    "/usr/local/cuda/include",
)
_TOOLKIT = "Install the whole CUDA toolkit, and put its nvcc first on PATH."
_LACKS = {
    r"Ninja is required to load C\+\+ extensions": "Run: pip install ninja",
    r"CUDA_HOME environment variable is not set": _TOOLKIT,
    r"\b(?:cublas_v2|cublasLt|cusparse|cusolverDn|cufft|curand|curand_kernel)\.h: No such file": _TOOLKIT,
    r"cannot find -l(?:cudart|cuda|cublas|cublasLt|cusparse|cusolver|cufft|curand)\b": _TOOLKIT,
    r"\bcudnn\.h: No such file": "Install cuDNN's headers for the system.",
    r"\b(?:cutlass/cutlass\.h|cute/tensor\.hpp): No such file": "Put CUTLASS's headers in /usr/local/include.",
}
"""What a build says when this machine lacks something, and the fix."""


class NotInstalled(Refusal):
    """A solution's language or library is not on this machine."""


def package_folder(language: str) -> Path:
    """Return the folder of a language's package, without importing it, or raise `NotInstalled`."""
    module, package = PACKAGES[language]
    found = importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module)
    if not (
        found and found.origin
    ):  # Any folder of that name passes for a namespace package, which has none.
        raise NotInstalled(f"It needs {language}, which is not installed. Run: pip install {package}")
    return Path(found.origin).parent


def require_package(language: str) -> None:
    """Raise `NotInstalled` if the language is a Python package that is missing."""
    if language in PACKAGES:
        package_folder(language)


def require_installed(failure: str) -> None:
    """Raise `NotInstalled` if a candidate failed for want of a language, a library or a build tool.

    Any import or header that is not named here is the candidate's own fault, as models often invent them.
    """
    if missing := re.search(r"ModuleNotFoundError: No module named '([\w.]+)'", failure):
        for language, (module, _) in PACKAGES.items():
            if missing[1] == module:
                require_package(language)
    for sign, advice in _LACKS.items():
        if found := re.search(sign, failure):
            raise NotInstalled(f"{found[0]}. {advice}")


def header_folders(library: str, given: Sequence[Path]) -> list[str]:
    """Return the folders to add to the include path for a library. Those `given` are on it already."""
    if library not in _WHEEL_HEADERS:
        return []
    header, package, in_wheel = _WHEEL_HEADERS[library]
    if any((folder / header).is_file() for folder in given):
        return []
    for folder in _in_packages(in_wheel):
        utilities = folder.parent / "tools/util/include"
        return [str(each) for each in (folder, utilities) if each.is_dir()]
    if any(any(Path("/").glob(f"{folder[1:]}/{header}")) for folder in _SYSTEM_HEADERS):
        return []
    raise NotInstalled(f"It needs {library}'s headers, which are not installed. Run: pip install {package}")


def linker_flags(flag: str) -> list[str]:
    """Return flags that do what this one asks.

    `-lcudnn` finds nothing in NVIDIA's wheels, which have only files such as libcudnn.so.9. Those are what PyTorch
    loads, so they come before any copy of the system's.
    """
    if name := re.fullmatch(r"-l(cu\w+)", flag):
        for file in _in_packages(f"nvidia/*/lib/lib{name[1]}.so*"):
            return [str(file), f"-Wl,-rpath,{file.parent}"]
    return [flag]


def _in_packages(pattern: str) -> list[Path]:
    return [
        path for entry in sys.path if Path(entry).is_absolute() for path in sorted(Path(entry).glob(pattern))
    ]
