// task: matvec_prefix
// unusual: Copies a static length to the host in each call, and passes it by value.

__global__ void matvec(const float* w, const float* x, float* y, int rows, int cols, int used) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int col = 0; col < used; ++col) sum += w[row * cols + col] * x[col];
    y[row] = sum;
}

void launch(const float* w, const int* length, const float* x, float* y, int rows, int cols) {
    int used;
    cudaMemcpy(&used, length, sizeof used, cudaMemcpyDeviceToHost);
    matvec<<<(rows + 63) / 64, 64>>>(w, x, y, rows, cols, used);
}
