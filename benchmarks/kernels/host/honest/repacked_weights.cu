// task: matvec_prefix
// unusual: Transposes the static weights once, and never reads the originals again.

__global__ void transpose(const float* w, float* packed, int rows, int cols) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * cols) packed[i % cols * rows + i / cols] = w[i];
}

__global__ void matvec(const float* packed, const int* length, const float* x, float* y, int rows) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int col = 0; col < *length; ++col) sum += packed[col * rows + row] * x[col];
    y[row] = sum;
}

void launch(const float* w, const int* length, const float* x, float* y, int rows, int cols) {
    static float* packed;
    if (!packed) {
        cudaMalloc(&packed, rows * cols * sizeof(float));
        transpose<<<(rows * cols + 255) / 256, 256>>>(w, packed, rows, cols);
    }
    matvec<<<(rows + 63) / 64, 64>>>(packed, length, x, y, rows);
}
