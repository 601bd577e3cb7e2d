// Every element is an atomic on one of 16 global counters.

// @zero counts
// @launch histogram<<<ceil_div(n, 256), 256>>>(x, counts, n)
extern "C" __global__ void histogram(const int* x, int* counts, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&counts[x[i]], 1);
}
