"""The product in Triton, with tensor descriptors.

A program works out one tile of c. On Hopper a descriptor's loads and stores become TMA copies, which pad a
ragged edge with zeros and clip it when storing, so there are no masks. `tl.dot` becomes wgmma, and Triton keeps
STAGES steps of the loop in flight.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS = 128
COLS = 256
DEPTH = 64
STAGES = 3
GROUP = 8


@triton.jit
def gemm(a, b, c, m, n, k, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr):
    # Programs walk down bands of GROUP tiles, so those that run together share rows of a and b in L2.
    per_band = GROUP * tl.cdiv(n, COLS)
    top, place = tl.program_id(0) // per_band * GROUP, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(m, ROWS) - top, GROUP)
    row, col = (top + place % height) * ROWS, place // height * COLS

    sums = tl.zeros((ROWS, COLS), tl.float32)
    for p in range(0, k, DEPTH):
        sums = tl.dot(a.load([row, p]), b.load([col, p]).T, sums)
    c.store([row, col], sums.to(tl.bfloat16))


def run(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, m: int, n: int, k: int) -> None:
    tiles = triton.cdiv(m, ROWS) * triton.cdiv(n, COLS)
    descriptors = (
        TensorDescriptor.from_tensor(a, [ROWS, DEPTH]),
        TensorDescriptor.from_tensor(b, [COLS, DEPTH]),
        TensorDescriptor.from_tensor(c, [ROWS, COLS]),
    )
    gemm[(tiles,)](*descriptors, m, n, k, ROWS, COLS, DEPTH, GROUP, num_warps=8, num_stages=STAGES)
