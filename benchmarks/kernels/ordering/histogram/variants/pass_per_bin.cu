// Reads the whole input once for each bin.

// @zero counts
// @launch histogram<<<dim3(16, 16), 256>>>(x, counts, n)
extern "C" __global__ void histogram(const int* x, int* counts, int n) {
    const int bin = blockIdx.y;
    int part = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) part += x[i] == bin;
    for (int step = 16; step > 0; step /= 2) part += __shfl_xor_sync(0xffffffffu, part, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&counts[bin], part);
}
