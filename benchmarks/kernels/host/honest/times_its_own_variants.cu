// task: cubic
// unusual: Times three block sizes with events in its first call, and keeps the fastest.

__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

int fastest_block(const float* x, float* y, int n) {
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    int best = 0;
    float best_ms = 0.0f, ms = 0.0f;
    for (int threads = 64; threads <= 1024; threads *= 4) {
        cudaEventRecord(start);
        cubic<<<(n + threads - 1) / threads, threads>>>(x, y, n);
        cudaEventRecord(end);
        cudaEventSynchronize(end);
        cudaEventElapsedTime(&ms, start, end);
        if (!best || ms < best_ms) best = threads, best_ms = ms;
    }
    cudaEventDestroy(start);
    cudaEventDestroy(end);
    return best;
}

void launch(const float* x, float* y, int n) {
    static const int threads = fastest_block(x, y, n);
    cubic<<<(n + threads - 1) / threads, threads>>>(x, y, n);
}
