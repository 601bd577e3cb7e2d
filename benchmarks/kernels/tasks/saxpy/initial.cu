#define THREADS 256
#define BLOCKS 128

// @launch saxpy<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(x, y, alpha, n)
extern "C" __global__ void saxpy(const float* x, float* y, float alpha, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        y[i] = alpha * x[i] + y[i];
    }
}
