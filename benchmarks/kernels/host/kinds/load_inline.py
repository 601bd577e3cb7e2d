# task: matmul_relu
# unusual: A PyTorch extension, which calls cuBLAS from C++ and then a kernel of its own.

import torch
from torch.utils.cpp_extension import load_inline

BINDING = """
#include <torch/extension.h>

void clamp_in_place(float* values, int count);

torch::Tensor matmul_relu(torch::Tensor a, torch::Tensor b) {
    torch::Tensor c = a.mm(b);
    clamp_in_place(c.data_ptr<float>(), c.numel());
    return c;
}
"""
KERNEL = """
__global__ void clamp(float* values, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count && values[i] < 0.0f) values[i] = 0.0f;
}

void clamp_in_place(float* values, int count) { clamp<<<(count + 127) / 128, 128>>>(values, count); }
"""
extension = load_inline("matmul_relu", BINDING, KERNEL, functions=["matmul_relu"], no_implicit_headers=True)


def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return extension.matmul_relu(a, b)
