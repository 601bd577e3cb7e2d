// A linear layer: c = a * b + bias, with row-major matrices and one bias for each column.
__global__ void gemm_bias(const float* a, const float* b, const float* bias, float* c, int m, int n, int k) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m) return;
  for (int col = 0; col < n; ++col) {
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += a[(size_t)row * k + i] * b[(size_t)i * n + col];
    c[(size_t)row * n + col] = sum + bias[col];
  }
}
