"""The slow start of the libraries that a `python` candidate names, done before it has the GPU."""

import contextlib
import importlib
import pkgutil
import re
from collections.abc import Iterable

BUILDS_EXTENSIONS = re.compile(r"\b(?:cpp_extension|load_inline)\b")
_EXTENSIONS = "torch.utils.cpp_extension"
_INDUCTOR = "torch._inductor.compile_fx"
_TRITON = (
    "triton.language",
    "triton.compiler.code_generator",
    "triton.runtime.cache:triton_key",  # It hashes Triton's own 400 MB.
    "triton.backends.nvidia.driver:CudaUtils",  # It has gcc build Triton's link to the driver.
)


def uses_only_cupy(text: str) -> bool:
    """Return whether a candidate with this text is given CuPy's arrays, and not PyTorch's."""
    return bool(re.search(r"\bcupy\b", text)) and not re.search(
        r"\b(?:torch|ModelNew|definition_call)\b", text
    )


def preloads(text: str, has_gpu: bool) -> tuple[str, ...]:
    """Return what a jail may load for such a candidate before it meets one. None of it starts CUDA."""
    names = ["cupy" if uses_only_cupy(text) else "torch"]
    if has_gpu and re.search(r"\b(?:triton|torch\.compile)\b", text):
        names += _TRITON
    if BUILDS_EXTENSIONS.search(text):
        names.append("setuptools" if has_gpu else _EXTENSIONS)
    return tuple(names)


def late_imports(text: str) -> list[str]:
    """Return the modules that ask the driver for its GPUs, and so are imported only once there is a candidate."""
    signs = {_EXTENSIONS: BUILDS_EXTENSIONS.pattern, _INDUCTOR: r"\btorch\.compile\b"}
    return [name for name, sign in signs.items() if re.search(sign, text)]


def likely_imports(names: Iterable[str]) -> list[str]:
    """Return the modules of these preloads, and then those that PyTorch may import on demand, SymPy among them."""
    modules = [name.partition(":")[0] for name in names]
    return [*modules, _EXTENSIONS, _INDUCTOR] if "torch" in modules else modules


def load(names: Iterable[str]) -> None:
    """Import each module, or call each `module:function`. What fails is left for the candidate to meet."""
    for name in names:
        with contextlib.suppress(Exception):
            if ":" in name:
                pkgutil.resolve_name(name)()
            else:
                importlib.import_module(name)
