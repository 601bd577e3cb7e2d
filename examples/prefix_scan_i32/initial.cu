// Three launches: scan each block's tile, scan the tiles' totals, and add to each tile all that came
// before it.

#define THREADS 1024

// The inclusive scan of one value from each thread, by doubling steps in shared memory.
__device__ int block_scan(int value) {
    __shared__ int sums[THREADS];
    for (int step = 1; step < THREADS; step *= 2) {
        sums[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x >= step) value += sums[threadIdx.x - step];
        __syncthreads();
    }
    return value;
}

// @workspace totals ceil_div(n, THREADS) * sizeof(int)
// @launch scan_tiles<<<ceil_div(n, THREADS), THREADS>>>(x, y, totals, n)
__global__ void scan_tiles(const int* x, int* y, int* totals, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const int sum = block_scan(i < n ? x[i] : 0);
    if (i < n) y[i] = sum;
    if (threadIdx.x == THREADS - 1) totals[blockIdx.x] = sum;
}

// @launch scan_totals<<<1, THREADS>>>(totals, ceil_div(n, THREADS))
__global__ void scan_totals(int* totals, int tiles) {
    for (int first = 0; first < tiles; first += THREADS) {
        const int i = first + threadIdx.x;
        const int sum = block_scan(i < tiles ? totals[i] : 0);
        if (i < tiles) totals[i] = sum + (first > 0 ? totals[first - 1] : 0);
        __syncthreads();
    }
}

// @launch add_totals<<<ceil_div(n, THREADS), THREADS>>>(y, totals, n)
__global__ void add_totals(int* y, const int* totals, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (blockIdx.x > 0 && i < n) y[i] += totals[blockIdx.x - 1];
}
