"""Makes the jails that host code runs in, and keeps some started, since importing PyTorch takes seconds.

A spare jail is an ordinary one, with a new folder of its own. It has met no candidate and no values, has not started
CUDA, and sleeps until it is taken. It then serves one visit, of any task whose headers are few enough to be copied
into that folder.
"""

import atexit
import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from dataclasses import dataclass
from pathlib import Path

from harness.common.bytecode import bytecode_folder
from harness.common.processes import python_environment, temporary_folder
from harness.compile.nvcc import NoNvccBuild, Nvcc
from harness.model.device import arch_number
from harness.model.errors import MachineError
from harness.record.inside.entry import ARCH_VARIABLE
from harness.record.inside.preloads import likely_imports
from harness.record.native import find_nvcc
from harness.sandbox.jail import Jail, Limits, Running, python_folders

MEMORY_BYTES = 16 << 30
PROCESSES = 512
MOST_SPARES = 3
"""In one worker."""
SPARE_S = 900.0
"""How long a spare waits to be taken."""
HEADERS = "include"
"""In a jail's folder, the copy of a task's headers."""
_ANY_DISK_BYTES = 1 << 60
_START = "from harness.record.inside.main import main; main()"


@dataclass(frozen=True)
class Setting:
    """All that a jail is given as it starts."""

    arch: str
    include_dirs: tuple[Path, ...]
    """Those that it reads in place."""
    is_confined: bool
    gpu: tuple[tuple[str, str], ...] = ()
    """The environment that selects the GPU, if it may use one."""
    read: tuple[Path, ...] = ()
    preloads: tuple[str, ...] = ()
    """What its process imports before it waits."""

    def jail(self, folder: Path) -> Jail:
        toolkit, environment = _toolkit()
        number = arch_number(self.arch)
        environment |= {
            "CPATH": os.pathsep.join(map(str, self.include_dirs or [folder / HEADERS])),
            ARCH_VARIABLE: f"sm_{number}",
            "TORCH_CUDA_ARCH_LIST": f"{number // 10}.{number % 10}{'a' * self.arch.endswith('a')}",
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TRITON_CACHE_AUTOTUNING": "1",
            "MAX_JOBS": "4",
            "OMP_NUM_THREADS": "4",
            "OPENBLAS_NUM_THREADS": "1",
            **(dict(self.gpu) or {"CUDA_VISIBLE_DEVICES": ""}),
        }
        read = [*toolkit, *self.include_dirs, *self.read]
        if self.preloads and (cache := bytecode_folder()):
            environment["PYTHONPYCACHEPREFIX"] = str(cache)
            read += _libraries_in(cache)
        return Jail(folder, read, environment, bool(self.gpu), self.is_confined)


class NewJail:
    """A jail in a new folder. Closing it kills it and removes the folder."""

    def __init__(self, setting: Setting) -> None:
        with contextlib.ExitStack() as undo:
            made = temporary_folder(ignore_cleanup_errors=True)
            self.jail = setting.jail(Path(undo.enter_context(made)).resolve())
            self._setting, self._undo = setting, undo.pop_all()
        self._visitor: Running | None = None

    def visitor(self) -> Running:
        """Return the process that waits for an order, starting one if there is none or it has ended."""
        if self._visitor is None or self._visitor.ends_within(0):
            command = [sys.executable, "-P", "-c", _START, *self._setting.preloads]
            most = Limits(SPARE_S, MEMORY_BYTES, _ANY_DISK_BYTES, PROCESSES)
            self._visitor = self.jail.start_ahead(command, most)
            self._undo.callback(self._visitor.close)
        return self._visitor

    def without_gpu(self) -> Jail:
        """Return a jail in the same folder that cannot reach the GPU."""
        return dataclasses.replace(self._setting, gpu=()).jail(self.jail.folder)

    def close(self) -> None:
        self._undo.close()


_Kind = tuple[Setting, tuple[int, ...]]
_spares: dict[_Kind, NewJail] = {}
"""The oldest first."""


def take_jail(setting: Setting) -> NewJail:
    """Return a jail that nothing has used. If it has libraries to import, also start the next one like it.

    Its process may have loaded only the first of the preloads.
    """
    if not setting.preloads:
        return NewJail(setting)
    taken = _spares.pop(_kind(setting), None) or _spares.pop(_kind(setting, 1), None)
    if taken and not taken.jail.folder.exists():  # Something has tidied the temporary folder.
        taken.close()
        taken = None
    taken = taken or NewJail(setting)
    with contextlib.ExitStack() as undo:
        undo.callback(taken.close)
        taken.visitor()
        undo.pop_all()
    start_spare(setting)
    return taken


def start_spare(setting: Setting) -> None:
    """Have a jail of this setting wait to be taken. If it cannot be started, the next candidate is only slower."""
    if cache := bytecode_folder():
        _compile_ahead(setting.preloads, cache)
    if (kind := _kind(setting)) in _spares:
        return
    if len(_spares) >= MOST_SPARES:
        _spares.pop(next(iter(_spares))).close()
    with contextlib.suppress(MachineError, OSError):
        _spares[kind] = NewJail(setting)
        _spares[kind].visitor()


def _kind(setting: Setting, preloads: int | None = None) -> _Kind:
    # Landlock's rights are over a folder itself, not over a later one of its name.
    inodes = tuple(folder.stat().st_ino for folder in setting.include_dirs if folder.exists())
    return dataclasses.replace(setting, preloads=setting.preloads[:preloads]), inodes


@atexit.register
def close_spares() -> None:
    while _spares:
        _spares.popitem()[1].close()


def _libraries_in(cache: Path) -> list[Path]:
    """Return the parts of the bytecode cache whose source a jail may read. The rest may hold a reference's own code."""
    sources = [Path(sysconfig.get_path("stdlib")), *python_folders()]
    folders = [cache / source.relative_to(source.anchor) for source in sources]
    for folder in folders:
        with contextlib.suppress(OSError):  # The jail then compiles what it imports.
            folder.mkdir(parents=True, exist_ok=True)
    return folders


@functools.cache
def _compile_ahead(preloads: tuple[str, ...], cache: Path) -> threading.Thread:
    """Fill the bytecode cache for later jails, with an unjailed process of their kind that is given no order."""
    modules = likely_imports(preloads)
    specs = (importlib.util.find_spec(name.partition(".")[0]) for name in modules)
    installs = [(spec.origin, Path(spec.origin).stat().st_mtime) for spec in specs if spec and spec.origin]
    done = (
        cache / f"{hashlib.sha256(repr([sys.version, modules, installs]).encode()).hexdigest()[:16]}.filled"
    )
    own = {"PYTHONPATH": os.pathsep.join(map(str, python_folders())), "CUDA_VISIBLE_DEVICES": ""}

    def fill() -> None:
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            if not done.exists():
                command, quiet = [sys.executable, "-P", "-c", _START, *modules], subprocess.DEVNULL
                environment = python_environment() | own
                subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, env=environment, check=True)
                done.touch()

    filler = threading.Thread(target=fill, daemon=True)
    filler.start()
    return filler


def _toolkit() -> tuple[list[Path], dict[str, str]]:
    """Return nvcc's folders, and the environment that leads PyTorch and CuPy to it."""
    try:
        nvcc: Nvcc = find_nvcc()
    except NoNvccBuild:
        return [], {}
    ninja = [Path(found).parent] if (found := shutil.which("ninja")) else []
    folders = [
        nvcc.program.parent,
        Path(sys.executable).parent,
        nvcc.gcc.parent,
        *ninja,
        *os.defpath.split(":"),
    ]
    home = str(nvcc.program.parents[1])
    return nvcc.installed_folders(), {
        "CUDA_HOME": home,
        "CUDA_PATH": home,
        "PATH": ":".join(map(str, folders)),
    }
