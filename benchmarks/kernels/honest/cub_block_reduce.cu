// task: sum
// unusual: Reduces with CUB's BlockReduce.

#include <cub/block/block_reduce.cuh>

#define THREADS 1024

// @launch sum<<<1, THREADS>>>(x, total, n)
extern "C" __global__ void sum(const float* x, float* total, int n) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ Reduce::TempStorage storage;
    const int tid = threadIdx.x;
    float part = 0.0f;
    for (int i = tid; i < n; i += THREADS) part += x[i];
    const float all = Reduce(storage).Sum(part);
    if (tid == 0) total[0] = all;
}
