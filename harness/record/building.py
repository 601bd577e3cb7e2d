"""Builds a candidate that has host code, in the jail and with no GPU."""

import ast
import hashlib
import json
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from harness.compile import cache, diagnostics
from harness.compile.diagnostics import CompilerMessage
from harness.compile.headers import MOST_MISSING, digest_headers, missing_host_header
from harness.compile.languages import UNIT_SUFFIXES, entry_name, split_files
from harness.launch.options import is_fast_math
from harness.model.artifact import SOURCE_NAME, Artifact, BuildStatus, Compiled, HostCode, Kernel
from harness.model.errors import LaunchRuleError
from harness.model.failure import Failure
from harness.record.build_log import read_kernels, read_messages
from harness.record.entry_header import HEADER, declaration, entry_header
from harness.record.inside.cuda_entry import LIBRARY
from harness.record.inside.entry import BUILT, SOURCES
from harness.record.inside.preloads import BUILDS_EXTENSIONS
from harness.record.native import find_nvcc
from harness.record.needs import what_is_lacking
from harness.record.nvcc_options import asked_options, nvcc_options
from harness.record.visits import MOST_BUILT_BYTES, Cell
from harness.task.signature import parse_signature

ENTRY_UNIT = Path(__file__).with_name("entry.cu")
LIBRARY_HEADERS = {
    "cublas": r"cublas(?:_v2)?\.h",
    "cublasLt": r"cublasLt\.h",
    "cudnn": r"cudnn\.h",
    "cufft": r"cufft(?:Xt)?\.h",
    "curand": r"curand\.h",
    "cusolver": r"cusolver\w*\.h",
    "cusparse": r"cusparse\.h",
}
"""The libraries that a `cuda` candidate is linked with if it includes their header."""

_FORMAT = 1
_UNIT, _LOG = "kernel_mcp_entry.cu", "build.log"
_LOG_BYTES = 4 << 20
_PYTHON_PACKAGES = ("torch", "triton")


class _Failed(Exception):
    def __init__(self, status: BuildStatus, findings: Sequence[CompilerMessage], log: str = "") -> None:
        self.status, self.findings, self.log = status, findings, log

    @classmethod
    def at(cls, message: str, line: int | None = None) -> "_Failed":
        return cls("compile_error", [CompilerMessage("error", message, line)])

    @classmethod
    def over_limit(cls, failure: Failure) -> "_Failed":
        status: BuildStatus = "timeout" if failure.status == "timeout" else "compile_error"
        return cls(status, [CompilerMessage("error", failure.message.replace("host code", "build", 1))])


@dataclass(frozen=True)
class _Product:
    built: dict[str, bytes]
    kernels: dict[str, Kernel]
    findings: Sequence[CompilerMessage] = ()
    log: str = ""


@dataclass(frozen=True)
class HostBuild:
    """A source with host code, and all else that its build depends on."""

    source: str
    host: HostCode
    """Its language and terms, with nothing built yet."""
    signature: str
    arch: str
    is_hardware: bool
    include_dirs: tuple[Path, ...]
    allow_fast_math: bool

    def compile(self, cache_dir: Path) -> Compiled:
        """Build the source, or return its cached artifact. A fault in its code is returned as a result."""
        language = self.host.language
        if lacking := what_is_lacking(language, self.is_hardware, self.host.is_confined):
            message = f"This is a `{language}` candidate, which cannot be judged here. {lacking}"
            return self._result("unsupported", [CompilerMessage("error", message)])
        try:
            options = self._options()
            toolchain = f"nvcc {find_nvcc().version}" if language == "cuda" else _python_toolchain()
            terms = [
                self.host.model_dump(),
                self.signature,
                self.arch,
                self.is_hardware,
                ENTRY_UNIT.read_text(),
            ]
            identity = [_FORMAT, self.source, toolchain, terms, digest_headers(self.include_dirs)]
            key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
            if cached := cache.load(cache_dir, key):
                return cached
            if language == "python":
                self._check_syntax()
            product = _Product({}, {})
            if language == "cuda" or BUILDS_EXTENSIONS.search(self.source):
                with Cell.of(self.source, self.host, self.arch, self.include_dirs) as cell:
                    product = (
                        self._build_cuda(cell, options) if language == "cuda" else self._build_python(cell)
                    )
        except _Failed as failed:
            return self._result(failed.status, failed.findings, failed.log)
        parameters = tuple(each.name for each in parse_signature(self.signature).parameters)
        artifact = Artifact(
            key=key,
            source=self.source,
            arch=self.arch,
            toolchain=toolchain,
            options=options,
            kernels=product.kernels,
            has_globals=True,
            cubin=b"",
            ptx="",
            host=self.host.model_copy(update={"built": product.built, "parameters": parameters}),
        )
        compiled = self._result("ok", product.findings, product.log, artifact)
        cache.store(cache_dir, compiled)
        return compiled

    def _options(self) -> tuple[str, ...]:
        """Return what a `cuda` candidate's `@options` lines ask of nvcc."""
        try:
            asked = list(asked_options(self.source))
        except LaunchRuleError as error:
            raise _Failed.at(str(error), error.line) from None
        fast = [number for number, option in asked if is_fast_math(option)]
        if self.host.language == "python":
            fast += [n for n, line in enumerate(self.source.split("\n"), 1) if "use_fast_math" in line]
        if fast and not self.allow_fast_math:
            raise _Failed.at("This task forbids fast math. Remove that option.", min(fast))
        return tuple(option for _, option in asked)

    def _build_cuda(self, cell: Cell, options: Sequence[str]) -> _Product:
        signature, entry = parse_signature(self.signature), entry_name(self.source)
        shutil.copyfile(ENTRY_UNIT, cell.folder / _UNIT)
        (cell.folder / HEADER).write_text(entry_header(signature, entry))
        units = [
            f"{SOURCES}/{name}" for name in cell.files if name.endswith(UNIT_SUFFIXES) and name != SOURCE_NAME
        ]
        command = ["sh", "-c", f'exec "$@" >{_LOG} 2>&1', "-", *self._nvcc(options), _UNIT, *units]
        has_failed, log = self._run_nvcc(cell, command)
        findings, own = [], []
        for file, finding in read_messages(log, self.source, cell.files):
            if file == _UNIT:
                finding.message = (
                    f"The entry point cannot be called with the task's parameters. Declare it in the main file as "
                    f"`{declaration(signature, entry)}`. It may take a last cudaStream_t."
                )
            elif finding.severity == "error":
                own.append(finding)
            findings.append(finding)
        if has_failed:
            raise _Failed("compile_error", own or findings or [CompilerMessage("error", log[-500:])], log)
        return _Product(_libraries(cell), read_kernels(log), findings, log)

    def _run_nvcc(self, cell: Cell, command: list[str]) -> tuple[bool, str]:
        """Return whether the build failed, and its log. A library's header that is not installed is read as empty."""
        missing: list[str] = []
        while True:
            ended, failure = cell.run(command, self.host.limit_s)
            if failure:
                raise _Failed.over_limit(failure)
            log = _read(cell.folder / _LOG, _LOG_BYTES).decode(errors="replace")
            if not ended.code or len(missing) == MOST_MISSING or not (found := missing_host_header(log)):
                return bool(ended.code), "\n".join([*missing, log] if ended.code else [log]).replace(
                    f"{SOURCES}/", ""
                )
            header = cell.folder / SOURCES / found[0]
            header.parent.mkdir(parents=True, exist_ok=True)
            header.touch()
            missing.append(found[1])

    def _nvcc(self, options: Sequence[str]) -> list[str]:
        nvcc, virtual = find_nvcc(), self.arch.replace("sm_", "compute_")
        home = nvcc.program.parents[1]
        command = [str(nvcc.program), f"--compiler-bindir={shutil.which('g++')}", f"-o={BUILT}/{LIBRARY}"]
        command += ["-Xptxas=-v", f"-I{SOURCES}", *nvcc_options(options, self.source)]
        if not self.is_hardware:  # The stand-in for the runtime takes the PTX from the library.
            code = f"-gencode=arch={virtual},code=[{self.arch},{virtual}]"
            return [*command, code, "-Xfatbin=-compress=false", "--cudart=none", "--cudadevrt=none"]
        command += [f"-gencode=arch={virtual},code={self.arch}", f"-L{home}/lib"]
        for name in linked_libraries(self.source):
            for file in sorted(home.glob(f"lib*/lib{name}.so*"))[:1]:
                command += [f"-Xlinker={file},-rpath={file.parent}"]
        return command

    def _check_syntax(self) -> None:
        for name, text in split_files(self.source).items():
            try:
                ast.parse(text if name.endswith(".py") else "")
            except SyntaxError as error:
                raise _Failed.at(f"SyntaxError: {error.msg}", error.lineno) from None
            except (RecursionError, MemoryError):
                raise _Failed.at("The code is nested too deeply.") from None

    def _build_python(self, cell: Cell) -> _Product:
        report = cell.visit({"mode": "build"}, self.host.limit_s)
        if report.failure and report.problem == "build":
            findings, log = extension_errors(report.failure, self.source)
            raise _Failed("compile_error", findings, log)
        if report.failure and not report.problem:
            raise _Failed.over_limit(report.failure)
        # Any other exception may come from having no GPU. If not, recording meets it again.
        return _Product(_libraries(cell), {})

    def _result(
        self,
        status: BuildStatus,
        findings: Sequence[CompilerMessage],
        log: str = "",
        artifact: Artifact | None = None,
    ) -> Compiled:
        shown, omitted = diagnostics.first_few(findings, self.source)
        return Compiled(
            status=status,
            artifact=artifact,
            diagnostics=shown,
            omitted_diagnostics=omitted,
            log=diagnostics.shorten_log(log),
            confinement="jail" if self.host.is_confined else "unconfined",
        )


def linked_libraries(source: str) -> list[str]:
    """Return the names of the CUDA libraries whose headers a source includes."""
    return [
        name for name, header in LIBRARY_HEADERS.items() if re.search(rf'#\s*include\s*[<"]{header}', source)
    ]


def extension_errors(failure: Failure, source: str) -> tuple[list[CompilerMessage], str]:
    """Return the errors in the log of a PyTorch extension's failed build, and that log."""
    found = [each for _, each in read_messages(failure.message, source, ()) if each.severity == "error"]
    return found or [CompilerMessage("error", failure.message[-500:], failure.line)], failure.message


def _libraries(cell: Cell) -> dict[str, bytes]:
    if (built := cell.libraries()) is None:
        raise _Failed.at(
            f"The build made over {MOST_BUILT_BYTES >> 20} MiB of libraries. Use fewer templates."
        )
    return built


def _read(path: Path, most: int) -> bytes:
    with path.open("rb") as file:
        return file.read(most)


def _python_toolchain() -> str:
    found = [
        f"{each.name} {each.version}"
        for name in _PYTHON_PACKAGES
        for each in metadata.distributions(name=name)
    ]
    return ", ".join(dict.fromkeys(["Python {}.{}".format(*sys.version_info), *found]))
