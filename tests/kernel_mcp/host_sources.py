"""Candidates with host code for the affine task."""

from pathlib import Path

import pytest

from harness.record.needs import what_is_lacking
from tests.kernel_mcp.support import copy_of_task

LAUNCHER = Path(__file__).with_name("launcher.cu").read_text()
TRITON = """import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def affine(x, y, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(y + i, 3 * tl.load(x + i, mask=i < n) + 1, mask=i < n)


def run(x, n):
    y = torch.empty_like(x)
    affine[(triton.cdiv(n, BLOCK),)](x, y, n, BLOCK)
    return y
"""


def require(language, is_hardware=False):
    if lacking := what_is_lacking(language, is_hardware):
        pytest.skip(lacking)


def larger_task(parent, n=1024):
    """The affine task, at a size where several launches still beat one thread."""
    return copy_of_task(parent, task=("n = 128", f"n = {n}"))
