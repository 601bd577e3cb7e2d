# task: gemm_square
# unusual: A Triton kernel whose tensor maps are made on the host.

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLS, DEPTH = 64, 128, 64


@triton.jit
def gemm(a, b, c, k, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr):
    row, col = tl.program_id(0) * ROWS, tl.program_id(1) * COLS
    sums = tl.zeros((ROWS, COLS), tl.float32)
    for step in range(tl.cdiv(k, DEPTH)):
        sums += tl.dot(a.load([row, step * DEPTH]), b.load([step * DEPTH, col]))
    c.store([row, col], sums.to(tl.bfloat16))


def run(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, m: int, n: int, k: int) -> None:
    tiles = [(a, [ROWS, DEPTH]), (b, [DEPTH, COLS]), (c, [ROWS, COLS])]
    maps = [TensorDescriptor.from_tensor(matrix, tile) for matrix, tile in tiles]
    gemm[triton.cdiv(m, ROWS), triton.cdiv(n, COLS)](*maps, k, ROWS, COLS, DEPTH)
