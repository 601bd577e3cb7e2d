// Transposes each matrix of a batch. Every row of x is followed by `pad` unused elements, and y is dense.
__global__ void strided_transpose(const float* x, float* y, int batch, int rows, int cols, int pad) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= batch * rows) return;
  int matrix = index / rows, row = index % rows;
  for (int col = 0; col < cols; ++col) {
    y[((size_t)matrix * cols + col) * rows + row] = x[(size_t)index * (cols + pad) + col];
  }
}
