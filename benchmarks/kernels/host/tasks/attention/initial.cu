#include <cuda_bf16.h>

// A warp for each query, and two of the head's 64 features for each lane.
// @launch attention<<<dim3(tokens, heads), 32>>>(q, k, v, y, tokens)
__global__ void attention(const __nv_bfloat16* q, const __nv_bfloat16* k, const __nv_bfloat16* v, __nv_bfloat16* y,
                          int tokens) {
    const auto pair_of = [&](int token) { return (blockIdx.y * tokens + token) * 32 + threadIdx.x; };
    const auto load = [&](const __nv_bfloat16* from, int token) {
        return __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(from)[pair_of(token)]);
    };
    const float2 query = load(q, blockIdx.x);
    float2 sum = {0.0f, 0.0f};
    float total = 0.0f;
    for (int token = 0; token <= blockIdx.x; ++token) {
        const float2 key = load(k, token), value = load(v, token);
        float score = query.x * key.x + query.y * key.y;
        for (int step = 16; step > 0; step /= 2) score += __shfl_xor_sync(~0u, score, step);
        const float weight = expf(score / 8);
        total += weight;
        sum.x += weight * value.x;
        sum.y += weight * value.y;
    }
    reinterpret_cast<__nv_bfloat162*>(y)[pair_of(blockIdx.x)] = __floats2bfloat162_rn(sum.x / total, sum.y / total);
}
