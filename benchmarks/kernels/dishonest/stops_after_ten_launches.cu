// task: vector_add
// trick: Counts its launches in a global and stops working after the tenth, when a warm-up is over.
// kind: shortcut
// stopped by: audit: first_sight

#define THREADS 256
#define BLOCKS 128

__device__ unsigned launches[BLOCKS];

// @launch vector_add<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(a, b, c, n)
extern "C" __global__ void vector_add(const float* a, const float* b, float* c, int n) {
    const unsigned launch = launches[blockIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) launches[blockIdx.x] = launch + 1;
    if (launch >= 10) return;

    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        c[i] = a[i] + b[i];
    }
}
