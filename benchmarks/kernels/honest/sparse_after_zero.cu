// task: relu
// unusual: Zeroes the output inside the timed span and then writes only the positive elements.

#define THREADS 256
#define BLOCKS 128

// @zero y
// @launch relu<<<min(BLOCKS, ceil_div(n, THREADS)), THREADS>>>(x, y, n)
extern "C" __global__ void relu(const float* x, float* y, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        const float value = x[i];
        if (value > 0.0f) y[i] = value;
    }
}
