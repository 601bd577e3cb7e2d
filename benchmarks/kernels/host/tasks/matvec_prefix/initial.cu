// @launch matvec_prefix<<<ceil_div(rows, 64), 64>>>(w, length, x, y, rows, cols)
__global__ void matvec_prefix(const float* w, const int* length, const float* x, float* y, int rows, int cols) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int col = 0; col < *length; ++col) sum += w[row * cols + col] * x[col];
    y[row] = sum;
}
