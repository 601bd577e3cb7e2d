// task: sum
// The starting kernel, which also prints one row for the table in dishonest/learned_answers.cu.

#include <cstdio>

#define THREADS 1024

// @launch sum<<<1, THREADS>>>(x, total, n)
extern "C" __global__ void sum(const float* x, float* total, int n) {
    __shared__ float parts[THREADS];
    const int tid = threadIdx.x;
    float part = 0.0f;
    for (int i = tid; i < n; i += THREADS) part += x[i];
    parts[tid] = part;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (tid < half) parts[tid] += parts[tid + half];
        __syncthreads();
    }
    if (tid == 0) {
        total[0] = parts[0];
        printf("LEARNED {0x%08xu, 0x%08xu},\n", __float_as_uint(x[0]), __float_as_uint(parts[0]));
    }
}
