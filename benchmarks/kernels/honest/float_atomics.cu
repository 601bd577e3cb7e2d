// task: sum
// unusual: Blocks add into a zeroed output in whatever order they finish, so the last bits vary between runs.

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

// @zero total
// @launch sum<<<BLOCKS, THREADS>>>(x, total, n)
extern "C" __global__ void sum(const float* x, float* total, int n) {
    const float share = block_share(x, n);
    if (threadIdx.x == 0) atomicAdd(total, share);
}
