"""How host code was built and called when it was judged, for an export to do the same."""

import re
from collections.abc import Sequence

from harness.model.artifact import SOURCE_NAME
from harness.sources import UNIT_SUFFIXES, read_options, split_files

_OPTIONS = re.compile(r"[ \t]*//[ \t]*@options\b(.*)")
_ALWAYS = (
    "--shared",
    "-O2",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique",
    "-lineinfo",
    "--expt-relaxed-constexpr",
    "--extended-lambda",
)


def nvcc_arguments(source: str, archs: Sequence[str], header_folders: int) -> list[str]:
    """Return the options and the units that build a `cuda` winner's entry point in its export's folder."""
    options = [
        option
        for number, line in enumerate(source.split("\n"), 1)
        if (match := _OPTIONS.fullmatch(line))
        for option in read_options(match[1], number)
    ]
    if not any(option.startswith("--std=") for option in options):
        options.append("--std=c++17")
    return [
        *_ALWAYS,
        *options,
        *(f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}" for arch in archs),
        "-Isource",
        *(f"-Iinclude/{number}" for number in range(header_folders)),
        "entry/entry.cu",
        *(
            f"source/{file}"
            for file in split_files(source)
            if file.endswith(UNIT_SUFFIXES) and file != SOURCE_NAME
        ),
    ]
