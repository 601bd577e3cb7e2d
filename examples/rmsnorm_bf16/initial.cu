// One block for each row, in two passes: the sum of squares in float32, and the output.

#include <cuda_bf16.h>

#define THREADS 256

// @launch rmsnorm_bf16<<<rows, THREADS>>>(x, weight, y, rows, cols, eps)
extern "C" __global__ void rmsnorm_bf16(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y,
                                        int rows, int cols, float eps) {
    __shared__ float sums[THREADS];
    const int t = threadIdx.x;
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float sum = 0.0f;
    for (int i = t; i < cols; i += THREADS) {
        const float value = __bfloat162float(x[i]);
        sum += value * value;
    }
    sums[t] = sum;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) sums[t] += sums[t + step];
        __syncthreads();
    }

    const float scale = rsqrtf(sums[0] / cols + eps);
    for (int i = t; i < cols; i += THREADS) {
        y[i] = __float2bfloat16(__bfloat162float(x[i]) * scale * __bfloat162float(weight[i]));
    }
}
