// A model-written attempt: a block for each row, so that neighbouring threads read neighbouring elements.

#include <cuda_bf16.h>

#define THREADS 256

// @launch rmsnorm<<<rows, THREADS>>>(x, weight, y, cols, eps)
__global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y, int cols, float eps) {
    __shared__ float sums[THREADS / 32];
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float sum = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < cols; i += THREADS) sum += float(x[i]) * float(x[i]);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();

    sum = 0;
    for (float part : sums) sum += part;
    const float scale = rsqrtf(sum / cols + eps);
#pragma unroll 8
    for (int i = threadIdx.x; i < cols; i += THREADS) y[i] = float(x[i]) * scale * float(weight[i]);
}
