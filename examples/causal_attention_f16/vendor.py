"""scaled_dot_product_attention."""

import torch
from torch.nn.functional import scaled_dot_product_attention


def vendor(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **_: object) -> dict[str, torch.Tensor]:
    # The fused kernels take only four dimensions, so this adds a batch of one.
    return {"o": scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]}
