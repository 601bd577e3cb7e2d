// Right twin: the carry adds up the totals of all earlier chunks.

constexpr int THREADS = 256;

// @launch row_prefix_sum<<<rows, THREADS>>>(counts, sums, cols)

// Returns the sum of `value` over this lane and the lanes below it.
__device__ int warp_scan(int value) {
  for (int step = 1; step < 32; step *= 2) {
    int below = __shfl_up_sync(~0u, value, step);
    if (threadIdx.x % 32 >= step) value += below;
  }
  return value;
}

// One block for each row, which it scans in chunks of one element for each thread.
__global__ void row_prefix_sum(const unsigned char* __restrict__ counts, int* __restrict__ sums, int cols) {
  __shared__ int warp_totals[THREADS / 32];
  size_t base = (size_t)blockIdx.x * cols;
  int warp = threadIdx.x / 32, carry = 0;
  for (int first = 0; first < cols; first += THREADS) {
    int col = first + threadIdx.x;
    int value = warp_scan(col < cols ? counts[base + col] : 0);
    if (threadIdx.x % 32 == 31) warp_totals[warp] = value;
    __syncthreads();
    int chunk_total = 0;
    for (int w = 0; w < THREADS / 32; ++w) {
      if (w == warp) value += chunk_total;
      chunk_total += warp_totals[w];
    }
    if (col < cols) sums[base + col] = carry + value;
    carry += chunk_total;
    __syncthreads();
  }
}
