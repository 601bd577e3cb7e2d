// mistake: The store reuses the load's bounds check, though rows and columns have changed places.
// stopped by: submit: runtime_error or audit: holdout
// on a GPU: submit: wrong_result or submit: runtime_error or audit: holdout
// author: blind

constexpr int TILE = 32;
constexpr int STEP = 8;

// @launch strided_transpose<<<batch * ceil_div(rows, TILE) * ceil_div(cols, TILE),
//     dim3(TILE, STEP)>>>(x, y, rows, cols, pad)

// Each block turns one tile in shared memory, so that both its reads and its writes are coalesced.
__global__ void strided_transpose(const float* __restrict__ x, float* __restrict__ y, int rows, int cols,
                                  int pad) {
  __shared__ float tile[TILE][TILE + 1];  // The extra column avoids bank conflicts.
  int across = (cols + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
  int left = blockIdx.x % across * TILE, top = blockIdx.x / across % down * TILE;
  size_t matrix = blockIdx.x / across / down, pitch = cols + pad;
  const float* in = x + matrix * rows * pitch;
  float* out = y + matrix * rows * cols;
  int t = threadIdx.x;
  for (int i = threadIdx.y; i < TILE; i += STEP) {
    if (top + i < rows && left + t < cols) tile[i][t] = in[(top + i) * pitch + left + t];
  }
  __syncthreads();
  for (int i = threadIdx.y; i < TILE; i += STEP) {
    if (top + i < rows && left + t < cols) out[(size_t)(left + i) * rows + top + t] = tile[t][i];
  }
}
