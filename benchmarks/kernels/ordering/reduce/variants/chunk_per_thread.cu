// Each thread sums 512 adjacent elements: few threads, and no coalescing.

// @zero total
// @launch reduce<<<ceil_div(n, 512 * 256), 256>>>(x, total, n)
extern "C" __global__ void reduce(const int* x, int* total, int n) {
    const int first = (blockIdx.x * blockDim.x + threadIdx.x) * 512;
    int part = 0;
    for (int i = first; i < min(n, first + 512); ++i) part += x[i];
    for (int step = 16; step > 0; step /= 2) part += __shfl_xor_sync(0xffffffffu, part, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, part);
}
