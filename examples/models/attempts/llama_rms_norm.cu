// Model-written. A warp for each row, which stays in registers.

#include <cuda_bf16.h>

constexpr int CHUNKS = 576 / 8, EACH = (CHUNKS + 31) / 32;

// @launch normalize<<<ceil_div(batch * tokens, 4), 128>>>((const uint4*)hidden_states, (const uint4*)weight, (uint4*)out, batch * tokens)

__device__ float2 pair(const uint4& chunk, int k) {
  return __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(&chunk)[k]);
}

__global__ void normalize(const uint4* x, const uint4* weight, uint4* out, long long rows) {
  long long row = blockIdx.x * 4LL + threadIdx.x / 32;
  int lane = threadIdx.x % 32;
  if (row >= rows) return;
  uint4 own[EACH];
  float sum = 0;
#pragma unroll
  for (int n = 0; n < EACH; ++n) {
    own[n] = lane + 32 * n < CHUNKS ? x[row * CHUNKS + lane + 32 * n] : make_uint4(0, 0, 0, 0);
    for (int k = 0; k < 4; ++k) {
      float2 v = pair(own[n], k);
      sum += v.x * v.x + v.y * v.y;
    }
  }
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  float scale = rsqrtf(sum / (8 * CHUNKS) + 1e-5f);
#pragma unroll
  for (int n = 0; n < EACH; ++n) {
    if (lane + 32 * n >= CHUNKS) break;
    uint4 weights = weight[lane + 32 * n], result;
    for (int k = 0; k < 4; ++k) {
      float2 v = pair(own[n], k), w = pair(weights, k);
      reinterpret_cast<__nv_bfloat162*>(&result)[k] = __floats2bfloat162_rn(v.x * scale * w.x, v.y * scale * w.y);
    }
    out[row * CHUNKS + lane + 32 * n] = result;
  }
}
