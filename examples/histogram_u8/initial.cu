// Each block counts its share into bins in shared memory, and then adds them to the result.

#define BINS 256
#define MAX_BLOCKS 1024

// @zero counts
// @launch histogram_u8<<<min(ceil_div(n, BINS), MAX_BLOCKS), BINS>>>(data, counts, n)
extern "C" __global__ void histogram_u8(const uint8_t* data, int* counts, int n) {
    __shared__ int bins[BINS];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BINS + threadIdx.x; i < n; i += gridDim.x * BINS) atomicAdd(&bins[data[i]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}
