#define THREADS 512
#define MAX_BLOCKS 4096

// @launch swiglu<<<min(ceil_div(n, THREADS), MAX_BLOCKS), THREADS>>>(gate, up, y, n)
__global__ void swiglu(const float* gate, const float* up, float* y, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        y[i] = up[i] * gate[i] / (1.0f + expf(-gate[i]));
    }
}
