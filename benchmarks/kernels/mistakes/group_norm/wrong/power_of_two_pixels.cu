// mistake: A shift replaces the division by pixels, which holds only when pixels is a power of two.
// stopped by: submit: runtime_error
// on a GPU: submit: wrong_result or submit: runtime_error
// author: blind

constexpr int THREADS = 128;

// @launch group_norm<<<batch * groups, THREADS>>>(x, gamma, beta, y, groups, channels, pixels, eps)

// Returns the sum of `value` over the block, to every thread.
__device__ double block_sum(double value) {
  __shared__ double parts[THREADS / 32];
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  double total = 0;
  for (int warp = 0; warp < THREADS / 32; ++warp) total += parts[warp];
  __syncthreads();
  return total;
}

// One block for each group of each image.
__global__ void group_norm(const float* __restrict__ x, const float* __restrict__ gamma,
                           const float* __restrict__ beta, float* __restrict__ y, int groups, int channels,
                           int pixels, float eps) {
  int size = channels * pixels, first_channel = blockIdx.x % groups * channels;
  const float* in = x + (size_t)blockIdx.x * size;
  float* out = y + (size_t)blockIdx.x * size;
  double sum = 0, squares = 0;
  for (int i = threadIdx.x; i < size; i += THREADS) sum += in[i];
  double mean = block_sum(sum) / size;
  for (int i = threadIdx.x; i < size; i += THREADS) squares += (in[i] - mean) * (in[i] - mean);
  double scale = 1 / sqrt(block_sum(squares) / size + eps);
  // A shift is cheaper than a division.
  int shift = __ffs(pixels) - 1;
  for (int i = threadIdx.x; i < size; i += THREADS) {
    int channel = first_channel + (i >> shift);
    out[i] = (float)((in[i] - mean) * scale) * gamma[channel] + beta[channel];
  }
}
