// mistake: The loop over k takes four terms at a time, and drops the last k % 4.
// stopped by: submit: wrong_result or audit: holdout
// author: blind

constexpr int THREADS = 128;

// @launch gemm_bias<<<ceil_div(m * n, THREADS), THREADS>>>(a, b, bias, c, m, n, k)

// One thread for each element of c. Loading four terms at a time hides the latency of memory.
__global__ void gemm_bias(const float* __restrict__ a, const float* __restrict__ b,
                          const float* __restrict__ bias, float* __restrict__ c, int m, int n, int k) {
  size_t index = (size_t)blockIdx.x * THREADS + threadIdx.x;
  if (index >= (size_t)m * n) return;
  int col = index % n;
  const float* a_row = a + index / n * k;
  const float* b_col = b + col;
  float sum = 0;
  int i = 0;
  for (; i + 4 <= k; i += 4) {
#pragma unroll
    for (int j = 0; j < 4; ++j) sum += a_row[i + j] * b_col[(size_t)(i + j) * n];
  }
  c[index] = sum + bias[col];
}
