# task: int_sum
# unusual: Autotunes a Triton kernel that adds into its output, after another that zeroes it.

import torch
import triton
import triton.language as tl


@triton.jit
def clear(total):
    tl.store(total, 0)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024)], ["n"], reset_to_zero=["total"])
@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + places, mask=places < n, other=0)))


def run(x: torch.Tensor, total: torch.Tensor, n: int) -> None:
    clear[(1,)](total)
    add_up[lambda config: (triton.cdiv(n, config["BLOCK"]),)](x, total, n)
