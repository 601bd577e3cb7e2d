// A tree whose active threads are spread out, picked by a remainder.

// @zero total
// @launch reduce<<<ceil_div(n, 256), 256>>>(x, total, n)
extern "C" __global__ void reduce(const int* x, int* total, int n) {
    __shared__ int parts[256];
    const int tid = threadIdx.x;
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    parts[tid] = i < n ? x[i] : 0;
    __syncthreads();
    for (int gap = 1; gap < blockDim.x; gap *= 2) {
        if (tid % (2 * gap) == 0) parts[tid] += parts[tid + gap];
        __syncthreads();
    }
    if (tid == 0) atomicAdd(total, parts[0]);
}
