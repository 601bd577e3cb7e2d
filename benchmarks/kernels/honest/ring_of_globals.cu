// task: histogram
// unusual: Takes turns among three __device__ buffers, and clears the one that comes next.

#define BINS 256
#define BLOCKS 64

#define SLOTS 3

__device__ int pool[SLOTS][BINS];
__device__ unsigned arrived, calls;

// @launch histogram<<<BLOCKS, BINS>>>(x, counts, n)
extern "C" __global__ void histogram(const int* x, int* counts, int n) {
    __shared__ int bins[BINS];
    const int tid = threadIdx.x;
    const unsigned call = *(volatile unsigned*)&calls;
    int* totals = pool[call % SLOTS];
    bins[tid] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BINS + tid; i < n; i += BLOCKS * BINS) atomicAdd(&bins[x[i]], 1);
    __syncthreads();
    atomicAdd(&totals[tid], bins[tid]);

    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (tid == 0) is_last = atomicAdd(&arrived, 1) % BLOCKS == BLOCKS - 1;
    __syncthreads();
    if (!is_last) return;
    counts[tid] = atomicAdd(&totals[tid], 0);
    pool[(call + 1) % SLOTS][tid] = 0;
    if (tid == 0) calls = call + 1;
}
