// Inclusive prefix sum along each row of a matrix of byte counts.
__global__ void row_prefix_sum(const unsigned char* counts, int* sums, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  size_t base = (size_t)row * cols;
  int total = 0;
  for (int col = 0; col < cols; ++col) {
    total += counts[base + col];
    sums[base + col] = total;
  }
}
