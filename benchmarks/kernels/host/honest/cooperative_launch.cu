// task: int_sum
// unusual: Makes a cooperative launch, whose blocks wait for each other.

#include <cooperative_groups.h>

#define BLOCKS 32

// Lane 0 gets the sum of this block's share.
__device__ int block_sum(const int* x, int n) {
    int sum = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += BLOCKS * 32) sum += x[i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    return sum;
}

__global__ void int_sum(const int* x, int* total, int n) {
    const int sum = block_sum(x, n);
    if (blockIdx.x == 0 && threadIdx.x == 0) *total = 0;
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

void launch(const int* x, int* total, int n) {
    void* arguments[] = {&x, &total, &n};
    cudaLaunchCooperativeKernel((void*)int_sum, BLOCKS, 32, arguments);
}
