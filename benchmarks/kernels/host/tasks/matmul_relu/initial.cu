// @launch matmul_relu<<<dim3(ceil_div(n, 64), m), 64>>>(a, b, c, n, k)
__global__ void matmul_relu(const float* a, const float* b, float* c, int n, int k) {
    const int row = blockIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= n) return;
    float sum = 0.0f;
    for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + col];
    c[row * n + col] = fmaxf(sum, 0.0f);
}
