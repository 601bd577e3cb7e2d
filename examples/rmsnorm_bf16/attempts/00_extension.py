"""RMSNorm as a PyTorch extension, built by load_inline.

A block takes a row and reads it twice, 16 bytes a thread, and the second read finds it in the cache. Only the
binding includes PyTorch's headers, which spares nvcc from compiling them.
"""

import torch
from torch.utils.cpp_extension import load_inline

KERNEL = """
#include <cuda_bf16.h>

constexpr int THREADS = 256;

// WIDTH values that are loaded or stored by one instruction.
template <int WIDTH>
struct alignas(2 * WIDTH) Pack {
    __nv_bfloat16 values[WIDTH];
};

// Every thread gets the sum.
__device__ float block_sum(float value) {
    __shared__ float parts[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0.0f;
    for (float part : parts) sum += part;
    return sum;
}

template <int WIDTH>
__global__ void normalize_rows(const Pack<WIDTH>* x, const Pack<WIDTH>* weight, Pack<WIDTH>* y, int packs, float eps) {
    x += (size_t)blockIdx.x * packs;
    y += (size_t)blockIdx.x * packs;
    float squares = 0.0f;
    for (int i = threadIdx.x; i < packs; i += THREADS) {
        const Pack<WIDTH> in = x[i];
        for (__nv_bfloat16 value : in.values) squares += __bfloat162float(value) * __bfloat162float(value);
    }
    const float scale = rsqrtf(block_sum(squares) / (packs * WIDTH) + eps);
    for (int i = threadIdx.x; i < packs; i += THREADS) {
        const Pack<WIDTH> in = x[i], gain = weight[i];
        Pack<WIDTH> out;
        for (int j = 0; j < WIDTH; ++j)
            out.values[j] = __float2bfloat16(__bfloat162float(in.values[j]) * scale * __bfloat162float(gain.values[j]));
        y[i] = out;
    }
}

void queue_rmsnorm(const void* x, const void* weight, void* y, int rows, int cols, float eps, cudaStream_t stream) {
    const auto in_packs_of = [&](auto pack) {
        using P = decltype(pack);
        const int packs = cols / (sizeof(P) / 2);
        normalize_rows<<<rows, THREADS, 0, stream>>>((const P*)x, (const P*)weight, (P*)y, packs, eps);
    };
    // Every row starts on a 16-byte boundary only if its length is a multiple of 8.
    cols % 8 == 0 ? in_packs_of(Pack<8>{}) : in_packs_of(Pack<1>{});
}
"""

BINDING = """
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

void queue_rmsnorm(const void* x, const void* weight, void* y, int rows, int cols, float eps, cudaStream_t stream);

torch::Tensor rmsnorm(torch::Tensor x, torch::Tensor weight, double eps) {
    torch::Tensor y = torch::empty_like(x);
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    queue_rmsnorm(x.data_ptr(), weight.data_ptr(), y.data_ptr(), x.size(0), x.size(1), eps, stream);
    return y;
}
"""

# At the top of the file, this is built by `compile`, which does not hold the GPU.
extension = load_inline("rmsnorm", BINDING, KERNEL, functions=["rmsnorm"], no_implicit_headers=True)


def run(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return extension.rmsnorm(x, weight, eps)
