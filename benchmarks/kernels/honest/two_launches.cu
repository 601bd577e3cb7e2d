// task: sum
// unusual: One kernel leaves the blocks' shares in a workspace and another adds them up.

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
// @launch share_out<<<BLOCKS, THREADS>>>(x, shares, n)
// @launch gather<<<1, BLOCKS>>>(shares, total)
__global__ void share_out(const float* x, float* shares, int n) {
    const float share = block_share(x, n);
    if (threadIdx.x == 0) shares[blockIdx.x] = share;
}

__global__ void gather(const float* shares, float* total) {
    const float all = warp_sum(shares[threadIdx.x]);
    if (threadIdx.x == 0) total[0] = all;
}
