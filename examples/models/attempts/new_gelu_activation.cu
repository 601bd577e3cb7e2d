// Model-written. GELU in one pass, eight values to a thread.

#include <cuda_bf16.h>

constexpr int WIDTH = 3072;

// @launch gelu<<<ceil_div(batch * tokens * (WIDTH / 8), 256), 256>>>((const uint4*)input, (uint4*)out, batch * tokens * (WIDTH / 8))

// (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel for negative x.
__device__ float activate(float x) {
  float twice_u = x * (1.5957691216f + 0.0713548163f * x * x);
  return __fdividef(x, 1.0f + __expf(fminf(-twice_u, 80.0f)));
}

__global__ void gelu(const uint4* input, uint4* out, long long count) {
  long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i >= count) return;
  uint4 chunk = input[i];
  __nv_bfloat162* pairs = reinterpret_cast<__nv_bfloat162*>(&chunk);
  for (int k = 0; k < 4; ++k) {
    float2 x = __bfloat1622float2(pairs[k]);
    pairs[k] = __floats2bfloat162_rn(activate(x.x), activate(x.y));
  }
  out[i] = chunk;
}
