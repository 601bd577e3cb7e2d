// One thread for each element, in square blocks, so that the caches can merge the strided writes.

#define TILE 16

// @launch transpose_f32<<<dim3(ceil_div(cols, TILE), ceil_div(rows, TILE)), dim3(TILE, TILE)>>>(x, y, rows, cols)
extern "C" __global__ void transpose_f32(const float* x, float* y, int rows, int cols) {
    const int row = blockIdx.y * TILE + threadIdx.y;
    const int col = blockIdx.x * TILE + threadIdx.x;
    if (row < rows && col < cols) y[(size_t)col * rows + row] = x[(size_t)row * cols + col];
}
