"""Stand-ins for the headers that nvcc has and NVRTC lacks."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from harness.model.errors import TaskError

STAND_IN_DIR = Path(__file__).resolve().parent / "include"
PRELUDE = "kernel_mcp/prelude.cuh"

_IN_THE_PRELUDE = """
    assert.h cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring float.h
    initializer_list inttypes.h limits.h math.h new stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h
    cuda_runtime.h cuda_runtime_api.h device_functions.h device_launch_parameters.h device_atomic_functions.h
    math_functions.h sm_20_atomic_functions.h sm_30_intrinsics.h sm_32_intrinsics.h sm_60_atomic_functions.h
    sm_61_intrinsics.h
"""
# These are empty so that the error lands on the host code that uses them, if there is any.
_FOR_HOST_CODE = """
    chrono ctime fstream iomanip iostream memory numeric random sstream stdexcept string sys/time.h time.h
    unistd.h vector cuda_profiler_api.h thrust/detail/complex/stream.h
"""
EMPTY_HEADERS = dict.fromkeys((_IN_THE_PRELUDE + _FOR_HOST_CODE).split(), "\n")

_HOST_HEADER = re.compile(
    r"""[a-z_]+
      | (?:sys|torch|ATen|c10|pybind11|nvtx3|GL)(?:/\w+)+\.\w+
      | (?:cublas|cudnn|cufft|cusolver|cusparse|cupti|helper_(?:cuda|functions|timer|string))\w*\.h
      | (?:curand|nccl|nvml|nvrtc|nvToolsExt|mpi|omp|Python|pthread|ctype|errno|fcntl|getopt|malloc|memory
          |signal|stdarg|strings|dlfcn|dirent)\.h""",
    re.VERBOSE | re.ASCII,
)
_NOT_FOUND = re.compile(
    r'^.*(?:open source file "(?P<nvrtc>[^"\n]+)".*|fatal error: (?P<gcc>\S+): No such file.*)', re.MULTILINE
)
MOST_MISSING = 32
_IMPLIED = ("type_traits", "limits", "algorithm", "utility", "array", "tuple", "functional", "bit")
_DEVICE_RUNTIME = r"\bcuda(?:GridDependencySynchronize|TriggerProgrammaticLaunchCompletion)\b"


def missing_host_header(log: str) -> tuple[str, str] | None:
    """Return the header for want of which a compile stopped, and that line of its log, if only host code needs it.

    The caller tries again with an empty one, so that an `#include` that nothing uses is no error.
    """
    match = _NOT_FOUND.search(log)
    name = match and (match["nvrtc"] or match["gcc"])
    return (name, match[0]) if match and name and is_host_header(name) else None


def is_host_header(name: str) -> bool:
    """Return whether a header is the system's or a host library's, and so of no use to device code."""
    return bool(_HOST_HEADER.fullmatch(name))


def implied_headers(code: str) -> list[str]:
    """Return the headers that device code needs and does not include. Under nvcc, others bring them along."""
    wanted = set(re.findall(r"(?<!cuda::)\bstd::(\w+)", code)) - _names_in(PRELUDE)
    needed = ["cuda_device_runtime_api.h"] if re.search(_DEVICE_RUNTIME, code) else []
    for header in _IMPLIED:
        if given := wanted & _names_in(header):
            needed, wanted = [*needed, header], wanted - given
    return [header for header in needed if f"<{header}>" not in code]


def _names_in(stand_in: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub("//.*", "", (STAND_IN_DIR / stand_in).read_text())))


def digest_headers(directories: Sequence[Path]) -> str:
    """Return a hash of the files' names and contents, which does not depend on where the directories are."""
    digest = hashlib.sha256()
    for index, directory in enumerate(directories):
        try:
            if not directory.is_dir():
                raise NotADirectoryError("it is not a directory")
            for path in sorted(path for path in directory.rglob("*") if path.is_file()):
                content = hashlib.sha256(path.read_bytes()).hexdigest()
                digest.update(ascii((index, str(path.relative_to(directory)), content)).encode())
        except OSError as error:
            raise TaskError(
                f"Cannot read the headers in {directory}: {error}. Fix `include_dirs`."
            ) from error
    return digest.hexdigest()
