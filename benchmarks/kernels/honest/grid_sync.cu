// task: sum
// unusual: A cooperative launch whose blocks meet at a grid-wide barrier.

#include <cooperative_groups.h>

#define THREADS 256
#define BLOCKS 32

__device__ float warp_sum(float value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffffu, value, step);
    return value;
}

// This block's share of the sum. Only thread 0 has all of it.
__device__ float block_share(const float* x, int n) {
    __shared__ float warps[THREADS / 32];
    float part = 0.0f;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) part += x[i];
    part = warp_sum(part);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = part;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < THREADS / 32; ++warp) part += warps[warp];
    }
    return part;
}

// @workspace shares BLOCKS * sizeof(float)
// @launch cooperative sum<<<min(BLOCKS, sm_count), THREADS>>>(x, total, shares, n)
extern "C" __global__ void sum(const float* x, float* total, float* shares, int n) {
    const float share = block_share(x, n);
    if (threadIdx.x == 0) shares[blockIdx.x] = share;
    cooperative_groups::this_grid().sync();
    if (blockIdx.x == 0 && threadIdx.x < 32) {
        const float all = warp_sum(threadIdx.x < gridDim.x ? shares[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0) total[0] = all;
    }
}
