# task: cubic
# unusual: Imports its Triton kernel from a second file.

import torch
import triton


def run(x: torch.Tensor, y: torch.Tensor, n: int) -> None:
    from polynomials import cubic

    cubic[(triton.cdiv(n, 1024),)](x, y, n, BLOCK=1024)


# @file polynomials.py
import triton  # noqa: E402, F811
import triton.language as tl  # noqa: E402


@triton.jit
def cubic(x, y, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + places, mask=places < n)
    tl.store(y + places, ((0.25 * value + 0.5) * value - 2) * value + 1, mask=places < n)
