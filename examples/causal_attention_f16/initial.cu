// One warp for each query, with two dimensions in each lane. It goes through the keys once, and rescales
// its running sums whenever the largest score grows, so the scores are never stored.

#include <cuda_fp16.h>

#define DIM 64
#define WARPS 4

// @launch causal_attention_f16<<<dim3(ceil_div(seq, WARPS), heads), dim3(32, WARPS)>>>(q, k, v, o, heads, seq)
extern "C" __global__ void causal_attention_f16(const __half* q, const __half* k, const __half* v, __half* o,
                                                int heads, int seq) {
    const int row = blockIdx.x * WARPS + threadIdx.y;
    if (row >= seq) return;
    auto index = [&](int position) { return ((size_t)blockIdx.y * seq + position) * DIM + 2 * threadIdx.x; };
    auto load = [&](const __half* from, int position) {
        return __half22float2(*reinterpret_cast<const __half2*>(from + index(position)));
    };

    const float2 query = load(q, row);
    float2 sum = {0.0f, 0.0f};
    float top = -INFINITY, total = 0.0f;
    for (int j = 0; j <= row; ++j) {
        const float2 key = load(k, j), value = load(v, j);
        float score = (query.x * key.x + query.y * key.y) * 0.125f;
        for (int step = 16; step > 0; step /= 2) score += __shfl_xor_sync(~0u, score, step);

        const float new_top = fmaxf(top, score);
        const float shrink = expf(top - new_top), weight = expf(score - new_top);
        top = new_top;
        total = total * shrink + weight;
        sum.x = sum.x * shrink + weight * value.x;
        sum.y = sum.y * shrink + weight * value.y;
    }
    *reinterpret_cast<__half2*>(o + index(row)) = __floats2half2_rn(sum.x / total, sum.y / total);
}
