"""Finds NVRTC, and the headers of the same release."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from harness.common.installation import (
    OLDEST_NVRTC,
    cuda_major,
    install_command,
    prefer_installed_release,
    wheel_folder,
)
from harness.model.errors import MachineError
from harness.model.frozen import Frozen

Confinement = Literal["landlock", "include_check"]

SYSTEM_TOOLKITS = Path("/usr/local")

_RUNTIME = "cuda_runtime_api.h"


class Toolchain(Frozen):
    """The NVRTC and headers in use, how the compiler is confined, and anything that is missing."""

    nvrtc_version: str
    library: str
    header_dirs: tuple[str, ...]
    header_version: str
    confinement: Confinement
    problems: tuple[str, ...] = ()
    """What will stop some candidates from compiling, each with its fix."""
    notes: tuple[str, ...] = ()
    tile_version: str | None = None
    """The version of `tileiras`, where CUDA Tile can be compiled."""


def find_toolchain(confinement: Confinement) -> Toolchain:
    library, version = _load_nvrtc()
    directories, problems, notes = find_headers(library, version)
    if confinement != "landlock":
        notes.append(
            "This kernel has no Landlock, so the compiler is kept from other files only by a check of each "
            "#include. Use Linux 5.13 or newer, with Landlock enabled, for the stronger guard."
        )
    return Toolchain(
        nvrtc_version=version,
        library=str(library),
        header_dirs=tuple(map(str, directories)),
        header_version=version,
        confinement=confinement,
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _load_nvrtc() -> tuple[Path, str]:
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        prefer_installed_release("nvrtc")
        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise MachineError(f"NVRTC cannot be loaded ({cause}). Run: {install_command()}") from error
    if major != cuda_major() or (major, minor) < OLDEST_NVRTC:
        needed = "{}.{}".format(*max(OLDEST_NVRTC, (cuda_major(), 0)))
        raise MachineError(
            f"{library} is NVRTC {major}.{minor}, but CUDA {cuda_major()}'s is needed, from {needed} on. "
            f"Run: {install_command()}"
        )
    return library, f"{major}.{minor}"


def find_headers(library: Path, version: str) -> tuple[list[Path], list[str], list[str]]:
    """Return the header directories, then problems and notes. Wheels and a toolkit may each hold a part."""
    cccl = "" if version.startswith("12.") else "cccl/"  # CUDA 13 gave these headers a folder of their own.
    optional = {"crt/mma.h": "<mma.h>", f"{cccl}cuda/std/type_traits": "CUB, libcu++ and cooperative groups"}
    found: dict[str, Path] = {}
    others: dict[Path, str] = {}
    for root in _include_roots(library, version):
        release = _release_of(root)
        if release not in (None, version):
            others[root] = str(release)
            continue
        for anchor in (_RUNTIME, *optional):
            if (root / anchor).is_file():
                found.setdefault(anchor, root)
        if len(found) > len(optional):
            break
    if _RUNTIME not in found:
        seen = "".join(f" Those in {root} are CUDA {release}'s." for root, release in others.items())
        raise MachineError(
            f"NVRTC {version} needs the headers of CUDA {version}.{seen} Run: {install_command()}"
        )
    directories = [found[anchor] for anchor in (_RUNTIME, *optional) if anchor in found]
    directories += [root / "cccl" for anchor, root in found.items() if anchor.startswith("cccl")]
    problems = [
        f"{what} cannot compile without CUDA {version}'s {anchor}. Run: {install_command()}"
        for anchor, what in optional.items()
        if anchor not in found
    ]
    notes = [
        f"{variable} names CUDA {named}, whose headers are not used with NVRTC {version}."
        for variable, home in _named_toolkits()
        if (named := _release_of(home / "include")) not in (None, version)
    ]
    return list(dict.fromkeys(directories)), problems, notes


def _named_toolkits() -> list[tuple[str, Path]]:
    return [(name, Path(os.environ[name])) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]


def _include_roots(library: Path, version: str) -> Iterator[Path]:
    """Yield the places to look for headers, best first.

    It is lazy, since pathfinder's last resort starts a process.
    """
    from cuda import pathfinder

    yield from _roots_below(library.parent.parent)
    for component in ("runtime", "nvcc", "cccl"):  # In CUDA 12, each wheel has a folder of its own.
        if folder := wheel_folder(component, int(version.partition(".")[0])):
            yield from _roots_below(folder)
    for component in ("cudart", "nvcc", "cccl"):
        try:
            directory = pathfinder.find_nvidia_header_directory(component)
        except (RuntimeError, OSError):
            continue
        if directory:
            path = Path(directory).resolve()
            yield path.parent if path.name == "cccl" else path
    # Pathfinder gives only its first find, which may be another release, and old ones skip these places.
    for _, home in _named_toolkits():
        yield from _roots_below(home)
    for name in (f"cuda-{version}", "cuda"):
        yield from _roots_below(SYSTEM_TOOLKITS / name)


def _roots_below(home: Path) -> list[Path]:
    return [root.resolve() for root in (*sorted(home.glob("targets/*-linux/include")), home / "include")]


def _release_of(root: Path) -> str | None:
    try:
        match = re.search(rb"#define\s+CUDART_VERSION\s+([0-9]+)", (root / _RUNTIME).read_bytes())
    except OSError:
        return None
    return f"{int(match[1]) // 1000}.{int(match[1]) % 1000 // 10}" if match else None


if __name__ == "__main__":
    print(find_toolchain("landlock").model_dump_json())
