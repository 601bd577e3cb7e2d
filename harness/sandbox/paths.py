"""The files and folders that jailed code may use."""

import functools
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.sandbox.ruleset import DEVICE_IOCTL, EXECUTE, LIST, OVERWRITE, READ, REARRANGE, WRITE

Grant = tuple[str, int]
"""A path, and the Landlock rights over it."""

_HARNESS = Path(__file__).resolve().parents[1]
_HARNESS_IMPORTER = _HARNESS / "sandbox" / "python_path"
_PACKAGE_WITH_TASKS = "kernel_mcp"
_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")

_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
_PROGRAM_FOLDERS = "bin sbin lib lib32 lib64 libx32 libexec include share"
_PYTHON_PARTS = "bin lib lib64 include pyvenv.cfg"
_SYSTEM_FILES = {
    "/etc": """
        ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload alternatives localtime timezone locale.alias passwd
        group nsswitch.conf os-release debian_version mime.types ssl/openssl.cnf python3*""",
    "/proc": """
        cpuinfo meminfo stat loadavg uptime version devices misc modules filesystems driver/nvidia*
        sys/vm sys/kernel/osrelease sys/kernel/ostype sys/kernel/pid_max sys/kernel/threads-max
        sys/kernel/ngroups_max sys/kernel/numa_balancing sys/kernel/random sys/crypto""",
    # Not all of it: as root, the rest would show kernel traces and firmware tables.
    "/sys": "bus class dev devices module fs/cgroup kernel/mm",
    "/dev": "random urandom",
}


def python_folders() -> list[Path]:
    """Return the import path that jailed Python gets: the installed packages, and `harness`."""
    entries = dict.fromkeys(Path(entry).resolve() for entry in sys.path if Path(entry).is_absolute())
    installed = [entry for entry in entries if entry.is_dir() and _holds_installed_packages(entry)]
    # A .pth file may have added a folder inside one of them.
    return [*(entry for entry in entries if any(map(entry.is_relative_to, installed))), _HARNESS_IMPORTER]


def library_folders() -> list[Path]:
    """Return the folders of LD_LIBRARY_PATH that may be shown to jailed code."""
    entries = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [entry for entry in entries if entry.is_absolute() and not _may_hold_work(entry.resolve())]


def grants(folder: Path, read: Sequence[Path], has_gpu: bool) -> list[Grant]:
    """Return all that a jail may use, but for its first process's folder in /proc. Some paths may not exist."""
    programs = [
        *(Path(prefix, name) for prefix in _SYSTEM_PREFIXES for name in _PROGRAM_FOLDERS.split()),
        *(Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in _PYTHON_PARTS.split()),
        Path(sys.executable),
        *python_folders(),
        _HARNESS,
        *read,
        *(_driver_folders() if has_gpu else ()),
    ]
    hidden = _packages_with_tasks()
    resolved = dict.fromkeys(path.resolve() for path in programs)
    devices = Path("/dev").glob("nvidia*") if has_gpu else ()
    return [
        *(grant for path in resolved for grant in _grant_around(path, hidden)),
        *((str(path), READ) for path in _system_files()),
        *((path, READ | OVERWRITE) for path in ("/dev/null", "/dev/zero")),
        *((str(path), READ | OVERWRITE | DEVICE_IOCTL) for path in devices),
        (str(folder), READ | EXECUTE | WRITE | REARRANGE),
    ]


def _holds_installed_packages(folder: Path) -> bool:
    if folder.name in ("site-packages", "dist-packages"):
        return True
    return not _may_hold_work(folder) and any(folder.glob("*.dist-info"))


def _may_hold_work(folder: Path) -> bool:
    """Return whether a folder is a project, or holds the working directory or the home folder."""
    places = (os.path.realpath("/proc/self/cwd"), os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (never raises)
    holds_a_place = any(Path(place).is_relative_to(folder) for place in places)
    return holds_a_place or any(os.access(folder / mark, os.F_OK) for mark in _PROJECT_MARKS)


def _packages_with_tasks() -> set[Path]:
    """Return each copy of the package that ships the example tasks."""
    sites = map(Path, site.getsitepackages([sys.prefix, sys.base_prefix]))
    copies = (parent / _PACKAGE_WITH_TASKS for parent in (*sites, *python_folders(), _HARNESS.parent))
    return {copy.resolve() for copy in copies if os.access(copy, os.F_OK)}


def _grant_around(path: Path, hidden: set[Path]) -> Iterator[Grant]:
    """Grant a path without the hidden folders in it. Landlock cannot deny, so this grants their siblings."""
    if path in hidden:
        return
    inside = {folder for folder in hidden if folder.is_relative_to(path)}
    if not inside:
        yield str(path), READ | EXECUTE
        return
    yield str(path), LIST
    for child in path.iterdir():
        if not child.is_symlink():  # A rule on a link would open its target, wherever that is.
            yield from _grant_around(child, inside)


@functools.cache
def _linked_drivers() -> list[Path]:
    """Return the copies of the CUDA driver that the dynamic linker's cache lists."""
    try:
        cache = Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return []
    return [Path(os.fsdecode(name)) for name in re.findall(rb"(?<=\0)/[^\0]*/libcuda\.so\.1(?=\0)", cache)]


def _driver_folders() -> list[Path]:
    drivers = [*_linked_drivers(), *(folder / "libcuda.so.1" for folder in library_folders())]
    homes = [folder for driver in drivers for folder in (driver.parent, driver.resolve().parent)]
    return [folder for folder in homes if not _may_hold_work(folder.resolve())]


def _system_files() -> Iterable[Path]:
    for parent, names in _SYSTEM_FILES.items():
        for name in names.split():
            yield from Path(parent).glob(name) if "*" in name else [Path(parent, name)]
