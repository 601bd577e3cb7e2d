// task: saxpy
// unusual: Takes the task's float as a double and its int as a long long, in another order.

#define THREADS 256
#define BLOCKS 128

// @launch saxpy<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(n, alpha, y, x)
extern "C" __global__ void saxpy(long long n, double alpha, float* y, const float* x) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        y[i] = (float)(alpha * x[i] + y[i]);
    }
}
