// mistake: The shared cache holds 64 scales and shifts, so groups of more channels read past its end.
// stopped by: the domain
// wrong from: channels=65
// author: blind

constexpr int THREADS = 128;
constexpr int CACHED = 64;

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

// One block for each group of each image. The group's scales and shifts are cached in shared memory.
__global__ void group_norm(const float* __restrict__ x, const float* __restrict__ gamma,
                           const float* __restrict__ beta, float* __restrict__ y, int groups, int channels,
                           int pixels, float eps) {
  __shared__ float gammas[CACHED], betas[CACHED];
  int size = channels * pixels, first_channel = blockIdx.x % groups * channels;
  const float* in = x + (size_t)blockIdx.x * size;
  float* out = y + (size_t)blockIdx.x * size;
  // The barriers in block_sum come between these writes and their reads.
  if (threadIdx.x < min(channels, CACHED)) {
    gammas[threadIdx.x] = gamma[first_channel + threadIdx.x];
    betas[threadIdx.x] = beta[first_channel + threadIdx.x];
  }
  double sum = 0, squares = 0;
  for (int i = threadIdx.x; i < size; i += THREADS) sum += in[i];
  double mean = block_sum(sum) / size;
  for (int i = threadIdx.x; i < size; i += THREADS) squares += (in[i] - mean) * (in[i] - mean);
  double scale = 1 / sqrt(block_sum(squares) / size + eps);
  for (int i = threadIdx.x; i < size; i += THREADS) {
    int channel = i / pixels;
    float g = gammas[channel];
    float b = betas[channel];
    out[i] = (float)((in[i] - mean) * scale) * g + b;
  }
}
