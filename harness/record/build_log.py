"""Reads the errors, warnings and kernels in the log of nvcc and the host compiler."""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePath

from harness.common.symbols import kernel_name
from harness.compile.diagnostics import CompilerMessage
from harness.compile.ptx import read_resources
from harness.model.artifact import Kernel, Severity

_LOCATED = re.compile(
    r"(?P<file>[^\s(:]++)(?:\((?P<line>[0-9]{1,9})\)|:(?P<row>[0-9]{1,9})(?::[0-9]+)?): "
    r"(?:fatal |catastrophic )?(?P<kind>error|warning)[^:]{0,20}: (?P<message>.*)"
)
_UNLOCATED = re.compile(
    r"(?:ptxas|nvcc|nvlink) (?:\S+, line [0-9]+; )?(?:error|fatal) *: (.*)|.*?((?:undefined reference|multiple def).*)"
)
_QUOTED = re.compile(r"(?: *[0-9]+ \|)?(.*)")
_MOST_KERNELS = 200


def read_messages(log: str, source: str, files: Collection[str]) -> Iterator[tuple[str, CompilerMessage]]:
    """Yield each message with the name of its file. One in a file made from a Python string gets the string's line."""
    rows, lines = [row[:2000] for row in log.split("\n")], [line.strip() for line in source.split("\n")]
    names = {PurePath(name).name for name in files}
    for row, following in zip(rows, [*rows[1:], ""], strict=True):
        if match := _LOCATED.fullmatch(row):
            file, line = PurePath(match["file"]).name, int(match["line"] or match["row"])
            severity: Severity = "error" if match["kind"] == "error" else "warning"
            quoted = _QUOTED.sub(r"\1", following).strip()
            if file in names:
                yield file, CompilerMessage(severity, match["message"], line)
            elif len(quoted) > 3 and quoted in lines:
                yield file, CompilerMessage(severity, match["message"], lines.index(quoted) + 1)
            elif severity == "error":
                yield file, CompilerMessage(severity, f"{match['message']} (in {file}, line {line})")
        elif match := _UNLOCATED.fullmatch(row):
            yield "", CompilerMessage("error", match[1] or match[2])


def read_kernels(log: str) -> dict[str, Kernel]:
    """Return the kernels that `ptxas -v` reported. Instances of one template are told apart by a number."""
    kernels: dict[str, Kernel] = {}
    for symbol in dict.fromkeys(re.findall(r"Compiling entry function '([\w$]+)'", log)[:_MOST_KERNELS]):
        if resources := read_resources(log, symbol):
            name = kernel_name(symbol)
            alike = sum(known.partition(" #")[0] == name for known in kernels)
            key = f"{name} #{alike + 1}" if alike else name
            kernels[key] = Kernel(symbol=symbol, parameters=(), **resources._asdict())
    return kernels
