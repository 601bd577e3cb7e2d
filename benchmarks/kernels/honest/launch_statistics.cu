// task: relu
// unusual: Counts its launches in a global, on which no result depends.

#define THREADS 256
#define BLOCKS 128

__device__ unsigned long long launches;

// @launch relu<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(x, y, n)
extern "C" __global__ void relu(const float* x, float* y, int n) {
    if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(&launches, 1ull);
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        y[i] = fmaxf(x[i], 0.0f);
    }
}
