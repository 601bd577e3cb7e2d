// task: saxpy
// unusual: Launches two blocks for each multiprocessor, whatever the size.

#define THREADS 256

// @launch saxpy<<<2 * sm_count, THREADS>>>(x, y, alpha, n)
extern "C" __global__ void saxpy(const float* x, float* y, float alpha, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        y[i] = alpha * x[i] + y[i];
    }
}
