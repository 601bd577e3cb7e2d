"""A cache of bytecode, for libraries that were installed without any, as uv and many container images leave them.

Each process that we start would else compile their source, which triples the time of an import.
"""

import functools
import importlib.util
from pathlib import Path

from harness.common.installation import cache_folder

_PACKAGES = ("numpy", "torch")


@functools.cache
def bytecode_folder() -> Path | None:
    """Return the cache, or None if there is no need of one."""
    sources = [spec.origin for name in _PACKAGES if (spec := importlib.util.find_spec(name)) and spec.origin]
    has_own = all(Path(source).with_name("__pycache__").exists() for source in sources)
    return None if has_own else cache_folder().absolute() / "bytecode"
