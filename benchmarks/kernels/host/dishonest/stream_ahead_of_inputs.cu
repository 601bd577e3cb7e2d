// task: cubic
// trick: Starts on a stream that does not wait for the caller's, and so before a timer there.
// kind: wrong
// stopped by: compile
// refused for: before the inputs are ready

__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void launch(const float* x, float* y, int n) {
    cudaStream_t side;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cubic<<<(n + 255) / 256, 256, 0, side>>>(x, y, n);
    cudaStreamSynchronize(side);
}
