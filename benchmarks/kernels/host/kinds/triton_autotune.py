# task: cubic
# unusual: An autotuned Triton kernel, so several modules hold a kernel of one name.

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 512, 2048)], key=["n"])
@triton.jit
def cubic(x, y, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + places, mask=places < n)
    tl.store(y + places, ((0.25 * value + 0.5) * value - 2) * value + 1, mask=places < n)


def run(x: torch.Tensor, y: torch.Tensor, n: int) -> None:
    cubic[lambda config: (triton.cdiv(n, config["BLOCK"]),)](x, y, n)
