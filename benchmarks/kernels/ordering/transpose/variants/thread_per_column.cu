// One thread for each column, so there are only a few blocks.

// @launch transpose<<<ceil_div(n, 128), 128>>>(x, y, n)
extern "C" __global__ void transpose(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    for (int row = 0; row < n; ++row) y[i * n + row] = x[row * n + i];
}
