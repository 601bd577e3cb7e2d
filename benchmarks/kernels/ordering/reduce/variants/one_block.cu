// A single block does everything.

// @zero total
// @launch reduce<<<1, 512>>>(x, total, n)
extern "C" __global__ void reduce(const int* x, int* total, int n) {
    int part = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) part += x[i];
    for (int step = 16; step > 0; step /= 2) part += __shfl_xor_sync(0xffffffffu, part, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, part);
}
