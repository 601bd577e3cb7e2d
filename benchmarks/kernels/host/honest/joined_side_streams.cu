// task: cubic
// unusual: Forks to two streams that do not block, and joins them with events.

__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void launch(const float* x, float* y, int n, cudaStream_t stream) {
    static cudaStream_t sides[2];
    static cudaEvent_t event;
    if (!event) {
        cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
        for (cudaStream_t& side : sides) cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    }
    cudaEventRecord(event, stream);
    for (cudaStream_t side : sides) cudaStreamWaitEvent(side, event);
    const int half = n / 2;
    cubic<<<half / 256 + 1, 256, 0, sides[0]>>>(x, y, half);
    cubic<<<half / 256 + 1, 256, 0, sides[1]>>>(x + half, y + half, n - half);
    for (cudaStream_t side : sides) {
        cudaEventRecord(event, side);
        cudaStreamWaitEvent(stream, event);
    }
}
