__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void launch(const float* x, float* y, int n) { cubic<<<(n + 1024 - 1) / 1024, 1024>>>(x, y, n); }
