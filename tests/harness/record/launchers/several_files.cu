// @entry ops::twice
#include "parts/kernels.cuh"

namespace ops {

void twice(const float* x, float* y, int n, cudaStream_t stream) {
    scale<<<(n + 127) / 128, 128, 0, stream>>>(x, y, n);
    shift(y, n, stream);
}

}  // namespace ops

// @file parts/kernels.cuh
static __global__ void scale(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}

void shift(float* y, int n, cudaStream_t stream);

// @file shift.cu
constexpr int OVERRUN = 0;
__device__ float term = 1;

__global__ void add_term(float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n + OVERRUN) y[i] += term;
}

void shift(float* y, int n, cudaStream_t stream) { add_term<<<(n + 127) / 128, 128, 0, stream>>>(y, n); }
