"""Compiles a candidate to an artifact, in a confined child process."""

import base64
import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.compile import cache, diagnostics, include_check, precompiled, ptx, tile
from harness.compile.diagnostics import CompilerMessage
from harness.compile.headers import (
    EMPTY_HEADERS,
    MOST_MISSING,
    PRELUDE,
    STAND_IN_DIR,
    digest_headers,
    missing_host_header,
)
from harness.compile.kernels import read_kernels
from harness.compile.module_state import has_globals
from harness.compile.nvcc import NoNvccBuild, Nvcc
from harness.compile.nvrtc import SUCCESS, Output, run_nvrtc, supported_archs
from harness.compile.parameters import probe_expression
from harness.compile.source import clean_source
from harness.compile.toolchain import Toolchain, find_toolchain
from harness.launch.options import is_fast_math
from harness.launch.rule import Rule, read_rule
from harness.model.artifact import SOURCE_NAME, Artifact, BuildStatus, Compiled
from harness.model.device import arch_number
from harness.model.errors import MachineError
from harness.sandbox import landlock

MEMORY_LIMIT_BYTES = 4 << 30

_FORMAT = 3
"""A version in every cache key. Raise it when the same source would give another artifact, or be refused."""
_HOUSEKEEPING = (
    "--device-int128",
    "--brief-diagnostics=true",
    "--ptxas-options=-v",
    f"--pre-include={PRELUDE}",
)
_CACHES_SINCE = (12, 9)
"""From this release on NVRTC has a cache of its own, which writes files and starts the driver."""


@dataclass(frozen=True)
class _Request:
    key: str
    source: str
    arch: str
    options: tuple[str, ...]
    include_dirs: Sequence[Path]
    timeout_s: float


class Compiler:
    """Compiles candidates with NVRTC.

    It forks for each compile, so it belongs in a process with one thread.
    """

    def __init__(self, cache_dir: Path | None = None, precompiled_dir: Path | None = None) -> None:
        self._cache_dir, self._precompiled_dir = cache_dir, precompiled_dir
        self._toolchain = find_toolchain("landlock" if landlock.landlock_version() else "include_check")
        self.toolchain = f"NVRTC {self._toolchain.nvrtc_version}"
        self._release = tuple(map(int, self._toolchain.nvrtc_version.split(".")))
        self.archs = supported_archs()
        self._header_dirs = [STAND_IN_DIR, *map(Path, self._toolchain.header_dirs)]
        self._identity = [_FORMAT, self._warm_up(), digest_headers([STAND_IN_DIR]), [*EMPTY_HEADERS]]

    def describe(self) -> Toolchain:
        return self._toolchain.model_copy(update={"tile_version": self._tile and self._tile.version})

    @functools.cached_property
    def _tile(self) -> tile.Assembler | None:
        return tile.Assembler.find(self._toolchain)

    def compile(
        self,
        source: str,
        *,
        arch: str,
        include_dirs: Sequence[Path] = (),
        allow_fast_math: bool = True,
        timeout_s: float = 60,
    ) -> Compiled:
        """Compile a source, or return its cached or precompiled artifact.

        A fault in the candidate's code is returned as a result. Other problems raise `SourceError`,
        `TaskError` or `MachineError`.
        """
        source = clean_source(source)
        rule = read_rule(source)
        findings = _rule_findings(rule, allow_fast_math)
        is_tile = tile.uses_tile(source)
        options = self._options(arch, rule, is_tile)
        if is_tile and arch_number(arch) < tile.OLDEST_ARCH:
            message = f"CUDA Tile needs sm_{tile.OLDEST_ARCH} or newer, and this GPU is {arch}. Write ordinary CUDA."
            return self._result("compile_error", source, [CompilerMessage("error", message), *findings])
        include_dirs = [directory.resolve() for directory in include_dirs]
        identity = [self._identity, source, options, digest_headers(include_dirs)]
        identity += [self._tile.version] if is_tile and self._tile else []
        key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        # The cache comes first, so that a source keeps the binary that it was first judged with.
        if not findings and self._cache_dir and (cached := cache.load(self._cache_dir, key)):
            return cached
        compiled = None
        if not findings and self._precompiled_dir:
            compiled = precompiled.find(
                self._precompiled_dir, precompiled.portable_key(source, options, include_dirs), key
            )
        if not compiled and is_tile and not self._tile:
            return self._result(
                "unsupported", source, [CompilerMessage("error", tile.NOT_INSTALLED), *findings]
            )
        try:  # A broken rule is compiled all the same, so that one reply has all that is wrong.
            compiled = compiled or self._build(
                _Request(key, source, arch, options, include_dirs, timeout_s), findings
            )
        except TimeoutError:
            advice = "Use smaller tiles." if is_tile else "Unroll less, or instantiate fewer templates."
            return self._result(
                "timeout",
                source,
                [*findings, CompilerMessage("error", f"Compiling took over {timeout_s:g} s. {advice}")],
            )
        except landlock.ChildDied:
            message = (
                f"The compiler crashed, or needed over {MEMORY_LIMIT_BYTES >> 20} MiB of memory. "
                "Use smaller arrays, fewer macro expansions, or less nesting and unrolling."
            )
            return self._result("compile_error", source, [*findings, CompilerMessage("error", message)])
        if compiled.artifact and self._cache_dir:
            cache.store(self._cache_dir, compiled)
        return compiled

    def rebuild_with_nvcc(
        self, original: Artifact, *, include_dirs: Sequence[Path] = (), timeout_s: float = 60
    ) -> Compiled:
        """Build an artifact's source again with nvcc, or return the cached build.

        Where there is none to be had, the status is `unsupported` and the one diagnostic says why.
        """
        try:
            nvcc = Nvcc.find()
            if int(nvcc.version.partition(".")[0]) > self._release[0]:
                raise NoNvccBuild(
                    f"This server runs on CUDA {self._release[0]}, whose drivers cannot load what nvcc "
                    f"{nvcc.version} builds. Put CUDA {self._release[0]}'s nvcc first on PATH."
                )
            if self._cache_dir and (cached := cache.load(self._cache_dir, nvcc.key_for(original))):
                return cached
            artifact = nvcc.rebuild(
                original,
                [directory.resolve() for directory in include_dirs],
                self._toolchain.confinement == "landlock",
                timeout_s,
                MEMORY_LIMIT_BYTES,
            )
        except NoNvccBuild as error:
            return self._result("unsupported", original.source, [CompilerMessage("error", str(error))])
        compiled = self._result("ok", original.source, [], artifact=artifact)
        if self._cache_dir:
            cache.store(self._cache_dir, compiled)
        return compiled

    def _build(self, request: _Request, rule_findings: Sequence[CompilerMessage]) -> Compiled:
        source, rule, deadline = (
            request.source,
            read_rule(request.source),
            time.monotonic() + request.timeout_s,
        )
        output = self._run(source, request.options, rule, request.include_dirs, request.timeout_s)
        log = diagnostics.hide_file_status(output["log"])
        findings = [*rule_findings, *diagnostics.read_log(log, source, rule.kernels, output["ptx"])]
        findings = [each for each in findings if diagnostics.called_unused(each) not in rule.constants]
        if rule.tensor_maps:
            findings += diagnostics.copied_tensor_maps(source)
        if (
            output["status"] != SUCCESS
            and not _has_errors(findings)
            and not any(ptx.refused_features(output["ptx"]))
        ):
            findings.append(
                CompilerMessage("error", f"The compiler gave up ({output['status']}): {log.strip()}")
            )
        module, toolchain = None, self.toolchain
        if output["tile_ir"] and self._tile and not _has_errors(findings):
            assembled = self._tile.assemble(
                base64.b64decode(output["tile_ir"]),
                request.arch,
                self._toolchain.confinement == "landlock",
                deadline - time.monotonic(),
                MEMORY_LIMIT_BYTES,
            )
            module, toolchain = assembled.module, f"{toolchain}, tileiras {self._tile.version}"
            findings += assembled.findings
        for text in (output["ptx"], module.ptx if module else ""):
            for message, line in ptx.refused_features(text):
                findings = [
                    *(f for f in findings if f.message != message),
                    CompilerMessage("error", message, line),
                ]
        kernels = {} if _has_errors(findings) else read_kernels(rule, output, module, findings)
        if _has_errors(findings):
            return self._result("compile_error", source, findings, log)
        cubin = base64.b64decode(output["cubin"])
        artifact = Artifact(
            key=request.key,
            source=source,
            arch=request.arch,
            toolchain=toolchain,
            options=request.options,
            kernels=kernels,
            has_globals=module is not None or has_globals(cubin, output["ptx"]),
            cubin=cubin,
            ptx=ptx.without_source_folder(output["ptx"]),
            tile=module,
        )
        return self._result("ok", source, findings, log, artifact)

    def _warm_up(self) -> str:
        """Make NVRTC load all that it loads late, while files can still be opened. Return its exact build."""
        options = [f"--gpu-architecture=sm_{self.archs[0]}", *self._common_options([])]
        output = run_nvrtc((STAND_IN_DIR.parent / "warm_up.cu").read_text(), options, [], EMPTY_HEADERS)
        build = re.search(r"Cuda compilation tools, .*", output["ptx"])
        if output["status"] != SUCCESS or not build:
            raise MachineError(
                f"{self.toolchain} ({self._toolchain.library}) cannot compile a trivial kernel: "
                f"{output['log'][:300].strip() or output['status']}. Reinstall the nvidia-cuda-nvrtc package."
            )
        return build[0]

    def _options(self, arch: str, rule: Rule, is_tile: bool) -> tuple[str, ...]:
        match = re.fullmatch(r"sm_([0-9]{2,3})[af]?", arch)
        if not match or int(match[1]) not in self.archs:
            known = ", ".join(f"sm_{number}" for number in self.archs)
            raise MachineError(f"{self.toolchain} cannot compile for {arch}. Use a device of: {known}.")
        own = [option for option in rule.options if not (is_tile and option.startswith("--std="))]
        standard = () if any(option.startswith("--std=") for option in own) else ("--std=c++17",)
        return (
            f"--gpu-architecture={arch}",
            "-lineinfo",
            *(tile.NVRTC_OPTIONS if is_tile else standard),
            *own,
        )

    def _common_options(self, include_dirs: Sequence[Path]) -> list[str]:
        paths = [f"--include-path={path}" for path in (*self._header_dirs, *include_dirs)]
        return [*(["--no-cache"] if self._release >= _CACHES_SINCE else []), *_HOUSEKEEPING, *paths]

    def _run(
        self, source: str, options: Sequence[str], rule: Rule, include_dirs: Sequence[Path], timeout_s: float
    ) -> Output:
        names = [name for kernel in rule.kernels for name in (kernel, probe_expression(kernel))]
        options = [*options, *self._common_options(include_dirs)]
        readable = [*self._header_dirs, *include_dirs]
        has_landlock = self._toolchain.confinement == "landlock"

        def work() -> Output:
            os.chdir(STAND_IN_DIR)  # So that no relative name means one of the user's files.
            if not has_landlock and (line := include_check.first_unsafe_line(source)):
                return _refusal(f"{SOURCE_NAME}({line}): error: {include_check.REFUSAL}")
            headers, missing = dict(EMPTY_HEADERS), list[str]()
            output = run_nvrtc(source, options, names, headers)
            while len(missing) < MOST_MISSING and (found := missing_host_header(output["log"])):
                headers[found[0]] = "\n"
                missing.append(found[1])
                output = run_nvrtc(source, options, names, headers)
            if output["status"] != SUCCESS and diagnostics.needs_only_constexpr_functions(
                output["log"], source, include_dirs
            ):
                # This option would turn host variables into device state, but the log shows there are none.
                output = run_nvrtc(source, [*options, "-default-device"], names, headers)
            if output["status"] != SUCCESS:
                output["log"] = "\n".join([*missing, output["log"]]).lstrip("\n")
            if not has_landlock and include_check.names_other_file(output["log"], readable):
                return _refusal(f"error: {include_check.REFUSAL}")
            return output

        output: Output = landlock.run_confined(
            work,
            access=landlock.FileAccess(read=readable) if has_landlock else None,
            timeout_s=timeout_s,
            memory_bytes=MEMORY_LIMIT_BYTES,
        )
        return output

    def _result(
        self,
        status: BuildStatus,
        source: str,
        findings: Sequence[CompilerMessage],
        log: str = "",
        artifact: Artifact | None = None,
    ) -> Compiled:
        shown, omitted = diagnostics.first_few(findings, source)
        for directory in sorted(map(str, self._header_dirs), key=len, reverse=True):
            log = log.replace(f"{directory}/", "")
        return Compiled(
            status=status,
            artifact=artifact,
            diagnostics=shown,
            omitted_diagnostics=omitted,
            log=diagnostics.shorten_log(log),
            confinement=self._toolchain.confinement,
        )


def _refusal(log: str) -> Output:
    return Output(status="NVRTC_ERROR_COMPILATION", log=log, ptx="", cubin="", tile_ir="", lowered={})


def _has_errors(findings: Sequence[CompilerMessage]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def _rule_findings(rule: Rule, allow_fast_math: bool) -> list[CompilerMessage]:
    return [CompilerMessage("error", *problem) for problem in rule.problems] + [
        CompilerMessage("error", f"This task forbids fast math. Remove {option} from @options.", line)
        for option, line in rule.options.items()
        if not allow_fast_math and is_fast_math(option)
    ]
