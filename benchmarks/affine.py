"""Candidates for the tiny task on which the server itself is put under strain."""

import argparse
import re
from pathlib import Path

TASK = Path(__file__).parents[1] / "tests/kernel_mcp/affine"
RIGHT = "y[i] = 3 * x[i] + 1;"
_LAUNCHER = "void launch(const int* x, int* y, int n) { affine<<<1, THREADS>>>(x, y, n); }\n"


def kernel(threads: int, note: object, statement: str = RIGHT, *, host_code: bool = False) -> str:
    """Return a candidate, with a launcher in place of its launch rule if it is to have `host_code`."""
    source = (TASK / "initial.cu").read_text().replace("THREADS 1", f"THREADS {threads}")
    if host_code:
        source = "#include <cstdio>\n" + re.sub(r"// @launch.*\n", "", source) + _LAUNCHER
    return f"{source.replace(RIGHT, statement)}// {note}\n"


def add_host_code_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host-code", action="store_true", help="give every candidate a CUDA launcher")
