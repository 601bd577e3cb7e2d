"""Builds a kernel again with nvcc, as its user would: device code only, in a confined child process."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.common.installation import cuda_major, extra_command, wheel_folder
from harness.common.processes import find_tool, temporary_folder
from harness.compile import include_check, ptx
from harness.compile.module_state import has_globals
from harness.launch.ptx_entries import read_entries
from harness.model.artifact import SOURCE_NAME, Artifact, Kernel
from harness.sandbox import landlock

_PRELUDE = Path(__file__).with_name("nvcc_prelude.cuh")
_PTX, _CUBIN = "kernel.ptx", "kernel.cubin"
_PROGRAM_FOLDERS = ("bin", "include", "lib", "lib64", "libexec", "nvvm", "targets")
"""The folders of an installation that hold its programs, libraries and headers."""
_SYMBOL = re.compile(r"^.*\.u64 __kernel_mcp_symbol_([0-9]+) = ([\w$]+);$", re.MULTILINE)
_ERROR = re.compile(
    r"^(?:(?P<file>[^\s(:]+)[(:](?P<line>[0-9]+)\S* )?.*?\b(?:error|fatal)\b[^:\n]*: (?P<message>.*)",
    re.MULTILINE,
)


class NoNvccBuild(Exception):
    """There is no nvcc build of a kernel. The message says why, and is fit for an agent to read."""


@dataclass(frozen=True)
class Nvcc:
    """An installed nvcc, with the gcc that it needs as its preprocessor."""

    program: Path
    version: str
    gcc: Path

    @classmethod
    def find(cls) -> "Nvcc":
        """Find nvcc on PATH, in a CUDA toolkit or in NVIDIA's wheel, or raise `NoNvccBuild`."""
        found, gcc = find_tool("nvcc") or _wheel_nvcc(), shutil.which("gcc")
        if not found:
            wheel = f", or run: {extra_command('nvcc')}" if cuda_major() > 12 else "."
            raise NoNvccBuild(f"nvcc is not installed. It comes with the CUDA toolkit: put it on PATH{wheel}")
        if not gcc:
            raise NoNvccBuild("nvcc needs gcc, which is not installed. Install g++.")
        # What is on PATH may be a script that starts nvcc. A dry run tells where the toolkit really is.
        home = _ask([found, "--dryrun", "--cubin", SOURCE_NAME], r"_HERE_=(.+)")
        version = _ask([found, "--version"], r"\bV([0-9]+\.[0-9.]+)")
        return cls(Path(home).resolve() / "nvcc", version, Path(gcc).resolve())

    def key_for(self, original: Artifact) -> str:
        """Return the cache key of this nvcc's build of an artifact."""
        identity = [original.key, str(self.program), self.version, str(self.gcc), _PRELUDE.read_text()]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def rebuild(
        self,
        original: Artifact,
        include_dirs: Sequence[Path],
        confined: bool,
        timeout_s: float,
        memory_bytes: int,
    ) -> Artifact:
        """Build what NVRTC built, for the same architecture and with the same options, or raise `NoNvccBuild`."""
        if original.tile:
            raise NoNvccBuild("CUDA Tile kernels are not built with nvcc.")
        if not confined and (line := include_check.first_unsafe_line(original.source)):
            raise NoNvccBuild(f"Line {line}: {include_check.REFUSAL}")
        with temporary_folder() as name:
            folder = Path(name)
            options = _prepare(folder, original, include_dirs)
            access = landlock.FileAccess(read=include_dirs, run=self.installed_folders(), write=[folder])
            try:
                log, named_ptx, encoded = landlock.run_confined(
                    lambda: self._run(folder, options),
                    access=access if confined else None,
                    timeout_s=timeout_s,
                    memory_bytes=memory_bytes,
                )
            except TimeoutError:
                raise NoNvccBuild(f"nvcc took over {timeout_s:g} s.") from None
            except landlock.ChildDied:
                raise NoNvccBuild("nvcc crashed, or ran out of memory.") from None
        if not encoded:
            raise NoNvccBuild(f"nvcc {self.version} does not compile it: {_first_error(log, confined)}")
        cubin, text = base64.b64decode(encoded), _SYMBOL.sub("", named_ptx)
        return Artifact(
            key=self.key_for(original),
            source=original.source,
            arch=original.arch,
            toolchain=f"nvcc {self.version}",
            options=original.options,
            kernels=_read_kernels(original, named_ptx, log),
            has_globals=has_globals(cubin, text),
            cubin=cubin,
            ptx=text,
        )

    def installed_folders(self) -> list[Path]:
        """Return the folders of the toolkit, of gcc and of the system that nvcc and its helpers need."""
        prefixes = (self.program.parents[1], self.gcc.parents[1], Path("/usr"), Path("/"))
        folders = [prefix / name for prefix in prefixes for name in _PROGRAM_FOLDERS]
        return [folder for folder in (*folders, Path("/usr/local/include")) if os.access(folder, os.X_OK)]

    def _run(self, folder: Path, options: Sequence[str]) -> tuple[str, str, str]:
        """Compile to PTX and assemble that. Return the last log, the PTX, and any cubin in base 64."""

        def nvcc(*words: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                [self.program, f"--compiler-bindir={self.gcc}", *options, *words],
                cwd=folder,
                env={"TMPDIR": str(folder), "PATH": os.defpath, "LC_ALL": "C"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )

        done = nvcc("--ptx", f"--output-file={_PTX}", SOURCE_NAME)
        if done.returncode:
            return done.stdout, "", ""
        named_ptx = (folder / _PTX).read_text(errors="replace")
        # The assembler gives other code to a kernel whose address is taken, so it must not see our variables.
        (folder / _PTX).write_text(_SYMBOL.sub("", named_ptx))
        done = nvcc("--cubin", "--ptxas-options=-v", f"--output-file={_CUBIN}", _PTX)
        cubin = b"" if done.returncode else (folder / _CUBIN).read_bytes()
        return done.stdout, named_ptx, base64.b64encode(cubin).decode()


def _wheel_nvcc() -> str | None:
    folder = wheel_folder("nvcc", cuda_major())
    return shutil.which("nvcc", path=folder / "bin") if folder else None


def _ask(command: Sequence[str], pattern: str) -> str:
    """Run nvcc on no source of anyone's, and return the part of its output that the pattern captures."""
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoNvccBuild(f"nvcc does not start ({type(error).__name__}). Reinstall it.") from error
    if not (match := re.search(pattern, done.stdout + done.stderr)):
        raise NoNvccBuild(f"`nvcc {command[1]}` does not answer as nvcc does. Reinstall it.")
    return match[1]


def _prepare(folder: Path, original: Artifact, include_dirs: Sequence[Path]) -> list[str]:
    """Write the source and its headers into the folder, and return nvcc's options."""
    names = "".join(f"__KERNEL_MCP_NAME({number}, {name})\n" for number, name in enumerate(original.kernels))
    (folder / SOURCE_NAME).write_text(f"{original.source}\n\n{names}", encoding="utf-8")
    shutil.copyfile(_PRELUDE, folder / _PRELUDE.name)
    options = [option for option in original.options if option != "-lineinfo"]
    # Links, because nvcc splits a path at its commas and hands it to a shell.
    for number, directory in enumerate(include_dirs):
        (folder / f"include{number}").symlink_to(directory)
        options.append(f"--include-path=include{number}")
    return [*options, "--expt-relaxed-constexpr", "--disable-warnings", f"--pre-include={_PRELUDE.name}"]


def _read_kernels(original: Artifact, named_ptx: str, log: str) -> dict[str, Kernel]:
    """Return the original's kernels with nvcc's symbols and resources. Their parameters must be the same."""
    symbols = {int(number): symbol for number, symbol in _SYMBOL.findall(named_ptx)}
    entries, kernels = read_entries(named_ptx), {}
    for number, (name, kernel) in enumerate(original.kernels.items()):
        symbol = symbols.get(number, "")
        resources = ptx.read_resources(log, symbol)
        sizes = tuple(parameter.size for parameter in kernel.parameters)
        if symbol not in entries or resources is None or entries[symbol].parameter_sizes != sizes:
            raise NoNvccBuild(f"nvcc's build has no `{name}` with the parameters that NVRTC's has.")
        kernels[name] = Kernel(symbol=symbol, parameters=kernel.parameters, **resources._asdict())
    return kernels


def _first_error(log: str, confined: bool) -> str:
    """Return the log's first error. Without Landlock, one in another file is withheld: it may quote any file."""
    match = _ERROR.search(log)
    if not match:
        return "it stopped without a message."
    file, message = match["file"], match["message"][:300].rstrip(".")
    if file == SOURCE_NAME:
        return f"line {match['line']}: {message}."
    if file and not confined:
        return "there is an error in a header."
    return f"{message} (in {Path(file).name}, line {match['line']})." if file else f"{message}."
