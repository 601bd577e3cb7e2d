"""The options with which nvcc builds a `cuda` candidate, both when it is judged and in its export."""

import re
from collections.abc import Iterator, Sequence

from harness.launch.lexer import blanked
from harness.launch.options import read_options

_OPTIONS = re.compile(r"[ \t]*//[ \t]*@options\b(.*)")
_ALWAYS = (
    "--shared",
    "-O2",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique",
    "-lineinfo",
    "--expt-relaxed-constexpr",
)
_MAY_NEED_LAMBDAS = re.compile(
    r"\]\s*(?:[({A-Za-z_\\]|<\s*(?:class|typename))|\b(?:std|nvstd|__nv_is_extended\w+|__CUDACC_EXTENDED_LAMBDA__)\b"
    r"|#\s*include(?!\s*<(?:(?:cuda(?:_runtime|_fp\d+|_bf16)?|mma|cublas_v2|device_launch_parameters)\.h"
    r"|c?(?:math|float|limits|assert|std(?:int|io|lib|def))(?:\.h)?)>)"
)
"""What may be a lambda, a use of the C++ library, or a header that has either."""


def asked_options(source: str) -> Iterator[tuple[int, str]]:
    """Yield each option in an `@options` line, with that line's number. Raise LaunchRuleError for a bad one."""
    for number, line in enumerate(source.split("\n"), 1):
        if match := _OPTIONS.fullmatch(line):
            yield from ((number, option) for option in read_options(match[1], number))


def nvcc_options(asked: Sequence[str], source: str | None = None) -> list[str]:
    """Return every option but those that name files or an architecture.

    `--extended-lambda` includes <functional>, which is a third of a small build. A plain `source` goes without.
    """
    is_plain = source is not None and not _MAY_NEED_LAMBDAS.search(blanked(source))
    lambdas = [] if is_plain else ["--extended-lambda"]
    has_standard = any(option.startswith("--std=") for option in asked)
    return [*_ALWAYS, *lambdas, *asked, *([] if has_standard else ["--std=c++17"])]
