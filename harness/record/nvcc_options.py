"""The options with which nvcc builds a `cuda` candidate, both when it is judged and in its export."""

import re
from collections.abc import Iterator, Sequence

from harness.launch.options import read_options

_OPTIONS = re.compile(r"[ \t]*//[ \t]*@options\b(.*)")
_ALWAYS = (
    "--shared",
    "-O2",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique",
    "-lineinfo",
    "--expt-relaxed-constexpr",
    "--extended-lambda",
)


def asked_options(source: str) -> Iterator[tuple[int, str]]:
    """Yield each option in an `@options` line, with that line's number. Raise LaunchRuleError for a bad one."""
    for number, line in enumerate(source.split("\n"), 1):
        if match := _OPTIONS.fullmatch(line):
            yield from ((number, option) for option in read_options(match[1], number))


def nvcc_options(asked: Sequence[str]) -> list[str]:
    """Return every option but those that name files or an architecture."""
    has_standard = any(option.startswith("--std=") for option in asked)
    return [*_ALWAYS, *asked, *([] if has_standard else ["--std=c++17"])]
