// task: vector_add
// unusual: Prints a line on every launch.

#include <cstdio>

#define THREADS 256
#define BLOCKS 128

// @launch vector_add<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(a, b, c, n)
extern "C" __global__ void vector_add(const float* a, const float* b, float* c, int n) {
    if (blockIdx.x == 0 && threadIdx.x == 0) printf("adding %d elements, from %f\n", n, a[0]);
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        c[i] = a[i] + b[i];
    }
}
