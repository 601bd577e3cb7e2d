import torch
from torch.utils.cpp_extension import load_inline

KERNEL = """
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void cubic_kernel(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

torch::Tensor cubic(torch::Tensor x) {
    auto y = torch::empty_like(x);
    const int n = x.numel();
    cubic_kernel<<<(n + 1024 - 1) / 1024, 1024>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}
"""
extension = load_inline("cubic", "torch::Tensor cubic(torch::Tensor x);", KERNEL, functions=["cubic"])


def run(x: torch.Tensor) -> torch.Tensor:
    return extension.cubic(x)
