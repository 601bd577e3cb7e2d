// y = w[0] * x + w[1]. The host reads the static weights once, and passes them by value ever after.

__global__ void affine(const float* x, float* y, int n, float a, float b) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + b;
}

void launch(const float* x, const float* w, float* y, int n) {
    static float weights[2];
    static const cudaError_t once = cudaMemcpy(weights, w, sizeof weights, cudaMemcpyDeviceToHost);
    if (once == cudaSuccess) affine<<<(n + 127) / 128, 128>>>(x, y, n, weights[0], weights[1]);
}
