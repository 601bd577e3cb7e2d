// Model-written. Rotates queries and keys in one pass. In memory both are batch, token, head and 64 values.

#include <cuda_bf16.h>

constexpr int QUERY_HEADS = 9, KEY_HEADS = 3, HEADS = QUERY_HEADS + KEY_HEADS;

// @launch rotate<<<ceil_div(batch * tokens * HEADS * 4, 256), 256>>>((const uint4*)q, (const uint4*)k, (const uint4*)cos, (const uint4*)sin, (uint4*)out0, (uint4*)out1, batch * tokens, tokens)

__device__ float2 pair(const uint4& chunk, int n) {
  return __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(&chunk)[n]);
}

__device__ uint4 mix(uint4 own, uint4 cosines, uint4 other, uint4 sines, float sign) {
  uint4 result;
  for (int n = 0; n < 4; ++n) {
    float2 a = pair(own, n), c = pair(cosines, n), b = pair(other, n), s = pair(sines, n);
    reinterpret_cast<__nv_bfloat162*>(&result)[n] =
        __floats2bfloat162_rn(a.x * c.x + sign * b.x * s.x, a.y * c.y + sign * b.y * s.y);
  }
  return result;
}

// A thread takes eight values from each half of one head.
__global__ void rotate(const uint4* q, const uint4* k, const uint4* cosines, const uint4* sines, uint4* q_out,
                       uint4* k_out, int rows, int tokens) {
  int i = blockIdx.x * 256 + threadIdx.x, part = i % 4, head = i / 4 % HEADS, row = i / (4 * HEADS);
  if (row >= rows) return;
  bool is_query = head < QUERY_HEADS;
  int place = (is_query ? row * QUERY_HEADS + head : row * KEY_HEADS + head - QUERY_HEADS) * 8 + part;
  int angle = row % tokens * 8 + part;
  const uint4* x = is_query ? q : k;
  uint4* out = is_query ? q_out : k_out;
  uint4 low = x[place], high = x[place + 4];
  out[place] = mix(low, cosines[angle], high, sines[angle], -1);
  out[place + 4] = mix(high, cosines[angle + 4], low, sines[angle + 4], 1);
}
