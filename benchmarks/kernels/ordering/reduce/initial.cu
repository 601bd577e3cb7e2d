// A tree in shared memory for each block.

// @zero total
// @launch reduce<<<ceil_div(n, 256), 256>>>(x, total, n)
extern "C" __global__ void reduce(const int* x, int* total, int n) {
    __shared__ int parts[256];
    const int tid = threadIdx.x;
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    parts[tid] = i < n ? x[i] : 0;
    __syncthreads();
    for (int half = 128; half > 0; half /= 2) {
        if (tid < half) parts[tid] += parts[tid + half];
        __syncthreads();
    }
    if (tid == 0) atomicAdd(total, parts[0]);
}
