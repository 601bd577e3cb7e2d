// task: sum
// unusual: The last block to arrive finishes the sum, told by a counter in a global that wraps back to zero.

#define THREADS 256
#define BLOCKS 32

__device__ unsigned arrived;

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
// @launch sum<<<BLOCKS, THREADS>>>(x, total, shares, n)
extern "C" __global__ void sum(const float* x, float* total, volatile float* shares, int n) {
    const float share = block_share(x, n);
    if (threadIdx.x != 0) return;
    shares[blockIdx.x] = share;
    __threadfence();
    if (atomicInc(&arrived, BLOCKS - 1) != BLOCKS - 1) return;
    __threadfence();
    float all = 0.0f;
    for (int block = 0; block < BLOCKS; ++block) all += shares[block];
    total[0] = all;
}
