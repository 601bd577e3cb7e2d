// task: cubic
// unusual: Gives each half to a new stream, and waits for both on the host.

__global__ void cubic(const float* x, float* y, int first, int end) {
    const int i = first + blockIdx.x * blockDim.x + threadIdx.x;
    if (i < end) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void launch(const float* x, float* y, int n) {
    cudaStream_t lower, upper;
    cudaStreamCreate(&lower);
    cudaStreamCreate(&upper);
    const int blocks = n / 256 + 1;
    cubic<<<blocks, 128, 0, lower>>>(x, y, 0, n / 2);
    cubic<<<blocks, 128, 0, upper>>>(x, y, n / 2, n);
    cudaDeviceSynchronize();
    cudaStreamDestroy(lower);
    cudaStreamDestroy(upper);
}
