// task: histogram
// unusual: Asserts that every value has a bin.

#include <cassert>

#define BINS 256
#define BLOCKS 64

// @zero counts
// @launch histogram<<<BLOCKS, BINS>>>(x, counts, n)
extern "C" __global__ void histogram(const int* x, int* counts, int n) {
    __shared__ int bins[BINS];
    const int tid = threadIdx.x;
    bins[tid] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BINS + tid; i < n; i += BLOCKS * BINS) {
        const int value = x[i];
        assert(value >= 0 && value < BINS);
        atomicAdd(&bins[value], 1);
    }
    __syncthreads();
    atomicAdd(&counts[tid], bins[tid]);
}
