import torch
import triton
import triton.language as tl


@triton.jit
def cubic(x, y, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + places, mask=places < n)
    tl.store(y + places, ((0.25 * value + 0.5) * value - 2) * value + 1, mask=places < n)


def run(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    cubic[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), BLOCK=1024)
    return y
