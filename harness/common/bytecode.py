"""A cache of bytecode, for a PyTorch that was installed without any, as uv and many container images leave it.

Each new process would else compile PyTorch's source, which triples the time of its import. Only processes that never
meet a candidate write the cache.
"""

import functools
import importlib.util
from pathlib import Path

from harness.common.installation import cache_folder

_PACKAGE = "torch"


@functools.cache
def bytecode_folder() -> Path | None:
    """Return the cache, or None if there is no need of one."""
    spec = importlib.util.find_spec(_PACKAGE)
    is_bare = spec and spec.origin and not Path(spec.origin).with_name("__pycache__").exists()
    return cache_folder().absolute() / "bytecode" if is_bare else None


def writing_bytecode() -> dict[str, str]:
    """Return what a trusted process's environment needs, so that it uses the cache and adds to it."""
    folder = bytecode_folder()
    return {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""} if folder else {}
