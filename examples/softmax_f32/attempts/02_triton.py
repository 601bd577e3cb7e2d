"""Softmax in Triton, with a program for each row.

A program loads its whole row as one block, which Triton spreads over the registers of its threads. So memory
is read once and written once. A row that is too long for that is read twice, a block at a time.
"""

import torch
import triton
import triton.language as tl

PER_THREAD = 16
LONGEST_BLOCK = 16384


@triton.jit
def softmax_in_registers(x, y, cols, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    col = tl.arange(0, BLOCK)
    # Places past the row's end hold minus infinity, which changes neither the maximum nor the sum.
    row = tl.load(x + start + col, mask=col < cols, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(y + start + col, weights / tl.sum(weights), mask=col < cols)


@triton.jit
def softmax_any_row(x, y, cols, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    top, total = -float("inf"), 0.0
    for first in range(0, cols, BLOCK):
        col = first + tl.arange(0, BLOCK)
        part = tl.load(x + start + col, mask=col < cols, other=-float("inf"))
        # The sum so far is relative to the old maximum, so it shrinks when the maximum grows.
        new_top = tl.maximum(top, tl.max(part))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(part - new_top))
        top = new_top
    for first in range(0, cols, BLOCK):
        col = first + tl.arange(0, BLOCK)
        part = tl.load(x + start + col, mask=col < cols)
        tl.store(y + start + col, tl.exp(part - top) / total, mask=col < cols)


def run(x: torch.Tensor, y: torch.Tensor, rows: int, cols: int) -> None:
    block = min(triton.next_power_of_2(cols), LONGEST_BLOCK)  # A block's size must be a power of two.
    warps = min(triton.cdiv(block, 32 * PER_THREAD), 32)
    kernel = softmax_in_registers if cols <= block else softmax_any_row
    kernel[(rows,)](x, y, cols, BLOCK=block, num_warps=warps)
