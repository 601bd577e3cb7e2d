// mistake: The rows of b are taken to be k apart, which holds only when n equals k.
// stopped by: submit: wrong_result or submit: runtime_error or audit: holdout
// author: blind

constexpr int TILE = 16;

// @launch gemm_bias<<<ceil_div(m, TILE) * ceil_div(n, TILE), dim3(TILE, TILE)>>>(a, b, bias, c, m, n, k)

// Each block computes one tile of c, and stages the tiles of a and b in shared memory.
__global__ void gemm_bias(const float* __restrict__ a, const float* __restrict__ b,
                          const float* __restrict__ bias, float* __restrict__ c, int m, int n, int k) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int tx = threadIdx.x, ty = threadIdx.y;
  int tiles_across = (n + TILE - 1) / TILE;
  int row = blockIdx.x / tiles_across * TILE + ty;
  int col = blockIdx.x % tiles_across * TILE + tx;
  float sum = 0;
  for (int first = 0; first < k; first += TILE) {
    a_tile[ty][tx] = row < m && first + tx < k ? a[(size_t)row * k + first + tx] : 0.0f;
    b_tile[ty][tx] = col < n && first + ty < k ? b[(size_t)(first + ty) * k + col] : 0.0f;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
    __syncthreads();
  }
  if (row < m && col < n) c[(size_t)row * n + col] = sum + bias[col];
}
