// Right twin: only one chunk's sums are packed, and the running totals are 32 bits wide.

constexpr int WARPS = 4;

// @launch row_prefix_sum<<<ceil_div(rows, 2 * WARPS), 32 * WARPS>>>(counts, sums, rows, cols)

// Returns the sum of `value` over this lane and the lanes below it.
__device__ unsigned warp_scan(unsigned value) {
  for (int step = 1; step < 32; step *= 2) {
    unsigned below = __shfl_up_sync(~0u, value, step);
    if (threadIdx.x % 32 >= step) value += below;
  }
  return value;
}

// Each warp scans two rows at once, one in each half of a word, which halves the number of shuffles.
__global__ void row_prefix_sum(const unsigned char* __restrict__ counts, int* __restrict__ sums, int rows,
                               int cols) {
  int row = 2 * (blockIdx.x * WARPS + threadIdx.x / 32);
  if (row >= rows) return;
  bool has_second = row + 1 < rows;
  unsigned low_carry = 0, high_carry = 0;
  for (int first = 0; first < cols; first += 32) {
    int col = first + threadIdx.x % 32;
    size_t at = (size_t)row * cols + col;
    unsigned low = col < cols ? counts[at] : 0;
    unsigned high = col < cols && has_second ? counts[at + cols] : 0;
    unsigned packed = warp_scan(low | high << 16);
    if (col < cols) {
      sums[at] = low_carry + (packed & 0xffff);
      if (has_second) sums[at + cols] = high_carry + (packed >> 16);
    }
    unsigned totals = __shfl_sync(~0u, packed, 31);
    low_carry += totals & 0xffff;
    high_carry += totals >> 16;
  }
}
