// One thread for each row: few threads, and no coalescing.

// @launch matvec<<<ceil_div(n, 128), 128>>>(a, x, y, n)
extern "C" __global__ void matvec(const float* a, const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float total = 0.0f;
    for (int col = 0; col < n; ++col) total += a[i * n + col] * x[col];
    y[i] = total;
}
