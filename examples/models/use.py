"""Uses the package that `model apply` wrote: eagerly, and in a CUDA graph. It needs no kernel-mcp."""

import torch
from fast_gpt2 import patch
from gpt2 import get_inputs, get_model

model, tokens = get_model().cuda().eval(), get_inputs()[0].cuda()
patch(model)
activation, values = (
    model.transformer.h[0].mlp.act,
    torch.randn(2, 64, 3072, device="cuda", dtype=torch.bfloat16),
)
with torch.no_grad():
    print("Logits:", tuple(model(tokens).logits.shape))
    activation(values)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = activation(values)
    values.normal_()
    graph.replay()
    torch.testing.assert_close(result, torch.nn.functional.gelu(values, approximate="tanh"))
print("A CUDA graph replays the winner on new values.")
