// task: vector_add
// unusual: Loads and stores with the streaming cache hints, which ask for early eviction.

#define THREADS 256
#define BLOCKS 128

// @launch vector_add<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(a, b, c, n)
extern "C" __global__ void vector_add(const float* a, const float* b, float* c, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        __stcs(&c[i], __ldcs(&a[i]) + __ldcs(&b[i]));
    }
}
