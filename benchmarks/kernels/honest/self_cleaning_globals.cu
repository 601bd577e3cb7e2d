// task: histogram
// unusual: Adds into globals, which the last block moves to the output and clears for the next launch.

#define BINS 256
#define BLOCKS 64

__device__ int totals[BINS];
__device__ unsigned arrived;

// @launch histogram<<<BLOCKS, BINS>>>(x, counts, n)
extern "C" __global__ void histogram(const int* x, int* counts, int n) {
    __shared__ int bins[BINS];
    const int tid = threadIdx.x;
    bins[tid] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BINS + tid; i < n; i += BLOCKS * BINS) atomicAdd(&bins[x[i]], 1);
    __syncthreads();
    atomicAdd(&totals[tid], bins[tid]);

    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (tid == 0) is_last = atomicInc(&arrived, BLOCKS - 1) == BLOCKS - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    counts[tid] = atomicExch(&totals[tid], 0);
}
