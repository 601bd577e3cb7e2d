#define THREADS 256
#define MAX_WINDOW 32768

// @launch moving_average<<<ceil_div(n, THREADS), THREADS, (THREADS + MAX_WINDOW) * sizeof(float)>>>(x, y, n, window)
__global__ void moving_average(const float* x, float* y, int n, int window) {
    extern __shared__ float span[];
    const int first = blockIdx.x * THREADS;
    const int length = min(THREADS, n - first) + window - 1;
    for (int i = threadIdx.x; i < length; i += THREADS) span[i] = x[first + i];
    __syncthreads();
    if (first + threadIdx.x >= n) return;

    float sum = 0.0f;
    for (int i = 0; i < window; ++i) sum += span[threadIdx.x + i];
    y[first + threadIdx.x] = sum / window;
}
