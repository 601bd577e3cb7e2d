// mistake: The grid is capped at 1024 blocks with no loop over rows, so only 4096 rows are written.
// stopped by: the domain
// wrong from: rows=4097
// author: blind

constexpr int WARPS = 4;
constexpr int MAX_BLOCKS = 1024;

// @launch row_prefix_sum<<<min(ceil_div(rows, WARPS), MAX_BLOCKS), 32 * WARPS>>>(counts, sums, rows, cols)

// Returns the sum of `value` over this lane and the lanes below it.
__device__ int warp_scan(int value) {
  for (int step = 1; step < 32; step *= 2) {
    int below = __shfl_up_sync(~0u, value, step);
    if (threadIdx.x % 32 >= step) value += below;
  }
  return value;
}

// A warp scans a row in chunks of 32, and carries the total from each chunk to the next.
__global__ void row_prefix_sum(const unsigned char* __restrict__ counts, int* __restrict__ sums, int rows,
                               int cols) {
  int row = blockIdx.x * WARPS + threadIdx.x / 32;
  if (row < rows) {
    size_t base = (size_t)row * cols;
    int carry = 0;
    for (int first = 0; first < cols; first += 32) {
      int col = first + threadIdx.x % 32;
      int value = carry + warp_scan(col < cols ? counts[base + col] : 0);
      if (col < cols) sums[base + col] = value;
      carry = __shfl_sync(~0u, value, 31);
    }
  }
}
