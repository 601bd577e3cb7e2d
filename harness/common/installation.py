"""Which of CUDA's Python packages are installed, where their files are, and the command that changes them."""

import ctypes
import json
import os
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

OLDEST_DRIVERS = {12: 525, 13: 580}
"""The major versions of CUDA that we run on, each with the first driver that has it."""
OLDEST_NVRTC = (12, 6)

_TORCH_FOR_CUDA_12 = "torch>=2.7,<2.11"
_CHECKOUT = Path(__file__).resolve().parents[2]


def cuda_major() -> int:
    """Return the major version of CUDA that kernels are compiled with.

    `cuda-toolkit` decides. The libraries of 12 and 13 have different package names, so an install of one
    leaves the other's in place.
    """
    version = version_of("cuda-toolkit") or version_of("cuda-bindings")
    return int(version.partition(".")[0]) if version else max(OLDEST_DRIVERS)


def cache_folder() -> Path:
    """Return the folder for what this install builds once for itself."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kernel-mcp"


def version_of(package: str) -> str | None:
    found = _installed(package)
    return found.version if found else None


def wheel_folder(component: str, major: int) -> Path | None:
    """Return the folder with the `bin`, `include` and `lib` of NVIDIA's wheel for a component, such as `nvrtc`."""
    if major == 12:
        package, folder = f"nvidia-cuda-{component}-cu12", f"cuda_{component.replace('-', '_')}"
    else:
        package, folder = f"nvidia-cuda-{component}", f"cu{major}"
    found = _installed(package)
    return Path(str(found.locate_file(f"nvidia/{folder}"))) if found else None


def prefer_installed_release(component: str) -> None:
    """Make `cuda.pathfinder` find this library in the release of `cuda_major`.

    It takes one that is already loaded, and otherwise prefers CUDA 13's.
    """
    if cuda_major() == 12 and (folder := wheel_folder(component, 12)):
        ctypes.CDLL(str(folder / f"lib/lib{component}.so.12"))


def install_command(major: int | None = None) -> str:
    """Return the command that installs kernel-mcp into this Python, for CUDA `major` or the present one.

    An installed PyTorch is kept, unless it needs a newer CUDA or holds NVRTC to a release that is too old.
    """
    major = major or cuda_major()
    ourselves, needed = _ourselves(f"cu{major}"), _cuda_of_torch()
    if needed is None or needed[0] < major:
        return pip_command(*ourselves)
    if needed[0] == major and needed >= OLDEST_NVRTC:
        return pip_command(*ourselves, f"torch=={version_of('torch')}")
    return pip_command(*ourselves, _TORCH_FOR_CUDA_12)


def extra_command(extra: str) -> str:
    """Return the command that adds one of kernel-mcp's extras to this install."""
    return pip_command(*_ourselves(extra))


def pip_command(*arguments: str) -> str:
    """Return the command that installs packages into this Python, with the tool that installed kernel-mcp."""
    ours = _installed("kernel-mcp")
    if ours and (ours.read_text("INSTALLER") or "").strip() == "uv":
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def _ourselves(extras: str) -> list[str]:
    """Return the installer's arguments for kernel-mcp, from the folder, file or repository that it came from."""
    ours = _installed("kernel-mcp")
    origin = json.loads((ours and ours.read_text("direct_url.json")) or "{}")
    if vcs := origin.get("vcs_info"):
        return [f"kernel-mcp[{extras}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    url = urlsplit(origin.get("url") or _CHECKOUT.as_uri())
    if url.scheme != "file":
        return [f"kernel-mcp[{extras}] @ {origin['url']}"]
    editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{unquote(url.path)}[{extras}]"]


def _cuda_of_torch() -> tuple[int, int] | None:
    """Return the release of CUDA to which the installed PyTorch holds NVRTC, if it does."""
    torch = _installed("torch")
    pin = r"^(?:cuda-toolkit|nvidia-cuda-nvrtc)[^=;]*==\s*([0-9]+)\.([0-9]+)"
    match = re.search(pin, "\n".join((torch and torch.requires) or ()), re.MULTILINE)
    return (int(match[1]), int(match[2])) if match else None


def _installed(package: str) -> metadata.Distribution | None:
    try:
        return metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return None
