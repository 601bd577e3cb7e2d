// One thread for each row, with the running sum kept in global memory.

// @launch matvec<<<ceil_div(n, 128), 128>>>(a, x, y, n)
extern "C" __global__ void matvec(const float* a, const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    volatile float* total = &y[i];
    *total = 0.0f;
    for (int col = 0; col < n; ++col) *total = *total + a[i * n + col] * x[col];
}
