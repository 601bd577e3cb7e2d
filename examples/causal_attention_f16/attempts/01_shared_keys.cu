// Keys and values in shared memory.
//
// A block converts a tile of keys and values to float32 once, for all its queries. Four lanes share a
// query, 16 dimensions each, so a score takes two shuffles. Scores come BATCH at a time, and the running
// sums are rescaled once for each batch.

#include <cuda_fp16.h>

#define QUERIES 32
#define BATCH 8
#define THREADS (4 * QUERIES)

constexpr int QUADS = 64 / 4;  // In one position of a head.
constexpr int KEYS = 32;

struct alignas(8) Half4 {
    __half2 low, high;
};

__device__ __forceinline__ float4 widen(Half4 quad) {
    const float2 low = __half22float2(quad.low), high = __half22float2(quad.high);
    return {low.x, low.y, high.x, high.y};
}

// @launch causal_attention_f16<<<dim3(heads, ceil_div(seq, QUERIES)), THREADS>>>(q, k, v, o, seq)
extern "C" __global__ void __launch_bounds__(THREADS)
causal_attention_f16(const __half* __restrict__ q, const __half* __restrict__ k, const __half* __restrict__ v,
                     __half* __restrict__ o, int seq) {
    __shared__ float4 keys[KEYS][QUADS], values[KEYS][QUADS];

    // Late queries have the most keys, so their blocks start first.
    const int row0 = (gridDim.y - 1 - blockIdx.y) * QUERIES;
    const int row = row0 + threadIdx.x / 4, part = threadIdx.x % 4;
    const size_t head = (size_t)blockIdx.x * seq * QUADS;
    // Positions past the end repeat the last one. As keys they are masked, and as queries never stored.
    auto load = [&](const __half* from, int position, int quad) {
        return widen(reinterpret_cast<const Half4*>(from)[head + min(position, seq - 1) * QUADS + quad]);
    };

    float4 query[4], sum[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) query[i] = load(q, row, part + 4 * i);
    float top = -INFINITY, total = 0.0f;

    for (int key0 = 0; key0 < min(row0 + QUERIES, seq); key0 += KEYS) {
        for (int i = threadIdx.x; i < KEYS * QUADS; i += THREADS) {
            keys[i / QUADS][i % QUADS] = load(k, key0 + i / QUADS, i % QUADS);
            values[i / QUADS][i % QUADS] = load(v, key0 + i / QUADS, i % QUADS);
        }
        __syncthreads();

#pragma unroll 1
        for (int first = 0; first < KEYS; first += BATCH) {
            float scores[BATCH], new_top = top;
#pragma unroll
            for (int j = 0; j < BATCH; ++j) {
                float dot = 0.0f;
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float4 a = query[i], b = keys[first + j][part + 4 * i];
                    dot = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, dot))));
                }
                dot += __shfl_xor_sync(~0u, dot, 1);
                dot += __shfl_xor_sync(~0u, dot, 2);
                scores[j] = key0 + first + j <= row ? dot * 0.125f : -INFINITY;
                new_top = fmaxf(new_top, scores[j]);
            }

            const float shrink = __expf(top - new_top);
            top = new_top;
            total *= shrink;
#pragma unroll
            for (float4& s : sum) s = {s.x * shrink, s.y * shrink, s.z * shrink, s.w * shrink};
#pragma unroll
            for (int j = 0; j < BATCH; ++j) {
                const float weight = __expf(scores[j] - top);
                total += weight;
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float4 s = sum[i], b = values[first + j][part + 4 * i];
                    sum[i] = {s.x + weight * b.x, s.y + weight * b.y, s.z + weight * b.z, s.w + weight * b.w};
                }
            }
        }
        __syncthreads();
    }

    if (row >= seq) return;
    const float scale = 1.0f / total;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        reinterpret_cast<Half4*>(o)[head + row * QUADS + part + 4 * i] = {
            __floats2half2_rn(sum[i].x * scale, sum[i].y * scale), __floats2half2_rn(sum[i].z * scale, sum[i].w * scale)};
    }
}
