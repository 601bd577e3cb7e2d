// Each thread sums a strided share, each block adds up its threads in a shared-memory tree, and the
// blocks meet in one atomic.

#define THREADS 256
#define MAX_BLOCKS 1024

// @zero total
// @launch sum_f32<<<min(ceil_div(n, THREADS), MAX_BLOCKS), THREADS>>>(x, total, n)
extern "C" __global__ void sum_f32(const float* x, float* total, int n) {
    __shared__ float parts[THREADS];
    float sum = 0.0f;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) sum += x[i];
    parts[threadIdx.x] = sum;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (threadIdx.x < step) parts[threadIdx.x] += parts[threadIdx.x + step];
        __syncthreads();
    }
    if (threadIdx.x == 0) atomicAdd(total, parts[0]);
}
