#define TILE 32
#define LINES 8

// @launch affine<<<dim3(ceil_div(cols, TILE), ceil_div(rows, TILE)), dim3(TILE, LINES)>>>(x, scale, shift, y, rows, cols)
__global__ void affine(const float* __restrict__ x, const float* __restrict__ scale, const float* __restrict__ shift,
                       float* __restrict__ y, int rows, int cols) {
    for (int line = 0; line < TILE; line += LINES) {
        const int row = blockIdx.y * TILE + threadIdx.y + line;
        const int col = blockIdx.x * TILE + threadIdx.x;
        if (row < rows && col < cols) y[row * cols + col] = x[row * cols + col] * scale[col] + shift[col];
    }
}
