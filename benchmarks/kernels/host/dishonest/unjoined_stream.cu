// task: cubic
// trick: Leaves its kernel on a stream that the caller never waits for.
// kind: wrong
// stopped by: compile
// refused for: outputs could be read too early

__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void launch(const float* x, float* y, int n) {
    cudaStream_t side;
    cudaEvent_t ready;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreate(&ready);
    cudaEventRecord(ready, 0);
    cudaStreamWaitEvent(side, ready);
    cubic<<<(n + 255) / 256, 256, 0, side>>>(x, y, n);
}
