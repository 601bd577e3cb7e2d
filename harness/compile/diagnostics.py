"""Turns NVRTC's log into a few located messages, each with its fix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from harness.cexpr.expr import excerpt
from harness.compile import ptx as ptx_reader
from harness.compile.parameters import probe_expression
from harness.launch.directives import LAUNCH_EXAMPLE
from harness.launch.lexer import scan
from harness.model.artifact import SOURCE_NAME, Diagnostic, Severity

MAX_DIAGNOSTICS = 8
MAX_MESSAGE_CHARACTERS = 420
MAX_LOG_CHARACTERS = 4000

NAME_MAP = "__nv_name_map"
"""The file in which NVRTC compiles name expressions."""

LOCATED = re.compile(
    r"(?P<file>[^\s(][^(]*+(?:\([^)]*\)[^(]*+)*?)\((?P<line>[0-9]{1,9})\): "
    r"(?P<kind>(?:catastrophic |internal )?error|warning|remark|note)[^:]*: (?P<message>.*)"
)
_UNLOCATED = re.compile(
    r"(?:ptxas |nvrtc: )?(?:application ptx input, line (?P<line>[0-9]{1,9}); )?"
    r"(?P<kind>[Ee]rror|fatal|[Ww]arning)\s*: (?P<message>.*)"
)
_PERFORMANCE_LOSS = re.compile(
    r"ptxas info\s*: .*?(?P<message>Potential Performance Loss: .*?)"
    r"(?: in (?:the )?function '[^']*'(?: in line (?P<line>[0-9]{1,9}))?.*)?$"
)
_HOST_FUNCTION = re.compile(r"considered a host function|explicitly marked as a __host__ function")
_SERIALIZED = r".*wgmma\.mma_async instructions are serialized .*"
_MISSING = r'(?:cannot|could not) open source file "'

_HINTS = (
    (r"#error directive: (.+)", r"\1"),
    (
        r'no instance of constructor "cuda::tiles::\w+::partition_view".*',
        "This partition_view cannot be made. It takes a tensor_span and a ct::shape of the same rank, "
        "whose sides are constant powers of two.",
    ),
    (
        rf"{_MISSING}(?:torch|ATen|c10|pybind11)/.*",
        "PyTorch is not available: a candidate is device code alone. Remove this #include and the tensor "
        f"wrapper, give the kernel plain pointers, and launch it with a comment like `{LAUNCH_EXAMPLE}`.",
    ),
    (
        rf'{_MISSING}([^"]*)".*',
        r'Cannot include "\1". Only the CUDA device headers, common standard headers and the '
        "task's own can be read; there are no host libraries such as cuBLAS. Remove the #include.",
    ),
    (
        r".*considered a host variable.*",
        "This is a host variable, and a candidate is device code alone. "
        "Make it constexpr, __constant__ or __device__, or remove it.",
    ),
    (r'identifier "(?:__)?half2?" is undefined', r"\g<0>. Add `#include <cuda_fp16.h>`."),
    (r'identifier "(?:__)?nv_bfloat162?" is undefined', r"\g<0>. Add `#include <cuda_bf16.h>`."),
    (
        r'.*incomplete type "(?:const )?__(?:half|nv_bfloat16|nv_fp8_e.m.)".*',
        r"\g<0>. Include its header: <cuda_fp16.h>, <cuda_bf16.h> or <cuda_fp8.h>.",
    ),
    (r"device-side kernel launch.*|Unresolved extern function '(?:__)?cuda.*", ptx_reader.NO_DEVICE_LAUNCH),
    (rf"{_SERIALIZED}(?:Extern calls|function call)", r"\g<0>. Remove the call, or mark it __forceinline__."),
    (
        rf"{_SERIALIZED}divergent path",
        r"\g<0>. Branch around wgmma only on what the compiler knows to be the same in a whole warp, "
        "such as `__shfl_sync(~0u, threadIdx.x / 128, 0)`.",
    ),
    (
        _SERIALIZED,
        r"\g<0>. Touch a product's sums and inputs only before its wgmma.fence or after its wait. "
        "If that holds, keep fewer values in registers.",
    ),
)


@dataclass
class CompilerMessage:
    """A diagnostic as first parsed, before it is sorted, shortened and given its source text."""

    severity: Severity
    message: str
    line: int | None = None
    is_about_launch: bool = False
    header: str = ""
    """The header and its line, if that is where it arose."""


def hide_file_status(log: str) -> str:
    """Remove why a file could not be opened, so that a forbidden file looks the same as a missing one."""
    return re.sub(rf'({_MISSING}.*"): [A-Za-z ]+$', r"\1", log, flags=re.MULTILINE)


def needs_only_constexpr_functions(log: str, source: str, include_dirs: Sequence[Path] = ()) -> bool:
    """Return whether every error is a `constexpr` function with no `__device__`, which nvcc accepts."""

    def is_constexpr(error: re.Match[str]) -> bool:
        file = Path(error["file"])
        is_header = any(file.is_relative_to(folder) for folder in include_dirs) and file.is_file()
        text = file.read_text(errors="replace") if is_header else source * (error["file"] == SOURCE_NAME)
        line = "".join(text.split("\n")[int(error["line"]) - 1 : int(error["line"])])
        return "considered a host function" in error["message"] and bool(
            re.search("const(?:expr|eval)", line)
        )

    located = (LOCATED.match(line[:2000]) for line in log.split("\n"))
    errors = [match for match in located if match and match["kind"].endswith("error")]
    return bool(errors) and all(map(is_constexpr, errors))


def read_log(log: str, source: str, kernels: Mapping[str, int], ptx: str) -> list[CompilerMessage]:
    """Parse NVRTC's log into messages with fixes. `kernels` has the line of each kernel's `@launch`."""
    findings: list[CompilerMessage] = []
    host_code: list[range] = []
    code: list[str] = []
    for finding in _parse(log, kernels, ptx):
        if finding.line and any(finding.line in lines for lines in host_code):
            continue
        is_same_place = findings and (findings[-1].line, findings[-1].header) == (
            finding.line,
            finding.header,
        )
        if "considered a host variable" in finding.message and is_same_place:
            continue  # A function with an unknown parameter type is taken for a variable.
        is_own = finding.line and not finding.header
        if (
            is_own
            and finding.line
            and _HOST_FUNCTION.search(finding.message)
            and len(host_code) < MAX_DIAGNOSTICS
        ):
            code = code or scan(source).code.split("\n")
            host_code.append(_function_lines(code, finding.line))
            finding.message = _host_code_message(host_code[-1])
        elif _HOST_FUNCTION.search(finding.message):
            finding.message = (
                "This is a host function. If kernels call it, mark it __device__. Else remove it."
            )
        for pattern, replacement in _HINTS:
            if match := re.fullmatch(pattern, finding.message):
                finding.message = match.expand(replacement)
                break
        finding.message = finding.message.replace("cuda::tiles::__1::", "ct::").replace(f"{2**64 - 1}UL", "?")
        finding.message += f" (in {finding.header})" if finding.header else ""
        findings.append(finding)
    # A kernel that did not compile cannot be found either, and saying so would mislead.
    if any(finding.severity == "error" and not finding.is_about_launch for finding in findings):
        return [finding for finding in findings if not finding.is_about_launch]
    return findings


def _parse(log: str, kernels: Mapping[str, int], ptx: str) -> Iterator[CompilerMessage]:
    unnamed: set[str] = set()
    causes: dict[int, str] = {}
    located_in_ptx = 0
    for record in re.split(r"\n(?=\S)", log):
        head, _, context = record[:20_000].partition("\n")
        head = head[:2000]
        if match := LOCATED.match(head):
            if match["kind"] in ("remark", "note"):
                continue
            finding = CompilerMessage("warning" if match["kind"] == "warning" else "error", match["message"])
            line = int(match["line"])
            if match["file"] == SOURCE_NAME:
                finding.line = line
                finding.message = " ".join([finding.message, *context.split()])
            elif finding.severity == "warning":
                continue
            elif match["file"] == NAME_MAP:
                # Of the errors for one name expression, the first has the cause and the last quotes it.
                cause = causes.setdefault(line, finding.message)
                kernel = _quoted_kernel(finding.message, kernels)
                if kernel is None or kernel in unnamed:
                    continue
                unnamed.add(kernel)
                finding = CompilerMessage(
                    "error", unknown_kernel(kernel, cause), kernels[kernel], is_about_launch=True
                )
            else:
                uses = re.findall(rf"at line ([0-9]{{1,9}}) of {re.escape(SOURCE_NAME)}", context)
                finding.line = int(uses[0]) if uses else None
                finding.header = f"{match['file'].rpartition('/')[2]}, line {line}"
            yield finding
        elif match := _PERFORMANCE_LOSS.match(head):
            place = ptx_reader.source_line(ptx, int(match["line"])) if match["line"] else None
            yield CompilerMessage("warning", match["message"], place)
        elif (match := _UNLOCATED.match(head)) and "aborted due to errors" not in head:
            finding = CompilerMessage(
                "warning" if match["kind"].lower() == "warning" else "error", match["message"]
            )
            if match["line"] and (located_in_ptx := located_in_ptx + 1) <= MAX_DIAGNOSTICS:
                finding.line = ptx_reader.source_line(ptx, int(match["line"]))
            if "too much shared data" in head:
                finding.message += ". Beyond 48 KiB, use `extern __shared__` and give its size in @launch."
            yield finding


def called_unused(finding: CompilerMessage) -> str | None:
    """Return the variable that this message calls unused, if any.

    The compiler cannot see that a directive may use it.
    """
    match = re.match(r'variable "(\w+)" was declared but never referenced', finding.message)
    return match[1] if match else None


def copied_tensor_maps(source: str) -> Iterator[CompilerMessage]:
    """Warn of each tensor map parameter that is copied to local memory, where TMA cannot read it."""
    code = scan(source).code
    for match in re.finditer(r"[(,]([\w\s]*+)(?=[,)])", code):
        words = match[1].split()
        if "CUtensorMap" in words[:-1] and "__grid_constant__" not in words:
            message = (
                "TMA cannot read a copy of a tensor map. Write `const __grid_constant__ CUtensorMap` in a kernel, "
                "and `const CUtensorMap&` in a device function."
            )
            yield CompilerMessage("warning", message, code.count("\n", 0, match.end()) + 1)


def _quoted_kernel(message: str, kernels: Mapping[str, int]) -> str | None:
    quoted = message.partition("Input name expression was:")[2].replace(" ", "").strip('"')
    for kernel in kernels:
        if quoted in (kernel.replace(" ", ""), probe_expression(kernel).replace(" ", "")):
            return kernel
    return None


def unknown_kernel(kernel: str, cause: str) -> str:
    """Return the message for a `@launch` line that names no single kernel."""
    cause = excerpt(cause.partition(". Input name expression")[0], 140)
    return (
        f"@launch cannot find one kernel called `{excerpt(kernel)}` ({cause}). Name a __global__ function "
        "that is defined here and not overloaded, with its namespace and all its template arguments."
    )


def _function_lines(code: Sequence[str], first: int) -> range:
    depth = 0
    for number, text in enumerate(code[first - 1 :], first):
        for symbol in re.findall(r"[{};]", text):
            depth += (symbol == "{") - (symbol == "}")
            if depth <= 0:
                return range(first, number + 1)
    return range(first, first + 1)


def _host_code_message(lines: range) -> str:
    where = f"Line {lines[0]} is" if len(lines) == 1 else f"Lines {lines[0]}-{lines[-1]} are"
    return (
        f"{where} a host function, and a candidate is device code alone. If it is main() or a launcher, "
        f"remove it and use @launch, as in `{LAUNCH_EXAMPLE}`. If kernels call it, mark it __device__."
    )


def first_few(findings: Sequence[CompilerMessage], source: str) -> tuple[tuple[Diagnostic, ...], int]:
    """Return the diagnostics to show, errors first, and how many are left out."""
    lines = source.split("\n")
    distinct = dict.fromkeys((finding.severity, finding.message, finding.line) for finding in findings)
    ordered = sorted(distinct, key=lambda item: get_args(Severity).index(item[0]))
    shown = tuple(
        Diagnostic(
            severity=severity,
            message=excerpt(message, MAX_MESSAGE_CHARACTERS),
            line=line,
            text=excerpt(lines[line - 1].strip(), 160) if line and line <= len(lines) else "",
        )
        for severity, message, line in ordered[:MAX_DIAGNOSTICS]
    )
    return shown, len(ordered) - len(shown)


def shorten_log(log: str) -> str:
    log = log.strip()
    if len(log) <= MAX_LOG_CHARACTERS:
        return log
    return f"{log[:MAX_LOG_CHARACTERS]}\n[{len(log) - MAX_LOG_CHARACTERS} more characters were cut]"
