// The row stays in registers, still packed.
//
// A block takes a row, with just enough threads for each to hold VECTORS loads of eight values. The row
// is fetched once, and the weights, which every row shares, come from the cache. Rows that are too
// long, or not 16-byte aligned, go to a plain kernel.

#include <cuda_bf16.h>

#define VECTORS 2
// Streaming accesses tell the cache that a line will not be used again.
#define STREAM_LOADS 0
#define STREAM_STORES 0
#define MAX_THREADS 1024
#define PLAIN_THREADS 256

// A bfloat16 is the upper half of a float32, so a word of two unpacks with a shift and a mask.
__device__ __forceinline__ float2 unpack(unsigned pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}

__device__ __forceinline__ float squares(unsigned pair) {
    const float2 v = unpack(pair);
    return v.x * v.x + v.y * v.y;
}

__device__ __forceinline__ unsigned normalize(unsigned pair, unsigned weights, float scale) {
    const float2 v = unpack(pair), w = unpack(weights);
    const __nv_bfloat162 result = __floats2bfloat162_rn(v.x * scale * w.x, v.y * scale * w.y);
    return reinterpret_cast<const unsigned&>(result);
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// Every thread gets the sum: after the one barrier, each warp adds up the warps' parts for itself.
__device__ __forceinline__ float block_sum(float value) {
    __shared__ float parts[32];
    const int lane = threadIdx.x % 32;
    value = warp_sum(value);
    if (lane == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(lane < blockDim.x / 32 ? parts[lane] : 0.0f);
}

// @launch rmsnorm_in_registers<<<rows, 32 * ceil_div(cols / 8, 32 * VECTORS)>>>(
//     (const uint4*)x, (const uint4*)weight, (uint4*)y, cols / 8, 1.0f / cols, eps)
//     if cols % 8 == 0 && cols / 8 <= VECTORS * MAX_THREADS
__global__ void __launch_bounds__(MAX_THREADS)
rmsnorm_in_registers(const uint4* __restrict__ x, const uint4* __restrict__ weight, uint4* __restrict__ y,
                     int octets, float per_col, float eps) {
    x += (size_t)blockIdx.x * octets;
    y += (size_t)blockIdx.x * octets;

    uint4 held[VECTORS] = {};  // Zeros past the row's end add nothing to the sum.
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int octet = threadIdx.x + i * blockDim.x;
        if (octet < octets) held[i] = STREAM_LOADS ? __ldcs(x + octet) : x[octet];
    }

    float sum = 0.0f;
#pragma unroll
    for (const uint4& v : held) sum += (squares(v.x) + squares(v.y)) + (squares(v.z) + squares(v.w));
    const float scale = rsqrtf(block_sum(sum) * per_col + eps);

#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int octet = threadIdx.x + i * blockDim.x;
        if (octet >= octets) break;
        const uint4 v = held[i], w = weight[octet];
        const uint4 result = {normalize(v.x, w.x, scale), normalize(v.y, w.y, scale),
                              normalize(v.z, w.z, scale), normalize(v.w, w.w, scale)};
        if (STREAM_STORES) {
            __stcs(y + octet, result);
        } else {
            y[octet] = result;
        }
    }
}

// @launch rmsnorm_any_row<<<rows, PLAIN_THREADS>>>(x, weight, y, cols, eps)
//     if cols % 8 != 0 || cols / 8 > VECTORS * MAX_THREADS
__global__ void rmsnorm_any_row(const __nv_bfloat16* __restrict__ x, const __nv_bfloat16* __restrict__ weight,
                                __nv_bfloat16* __restrict__ y, int cols, float eps) {
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;
    float sum = 0.0f;
    for (int i = threadIdx.x; i < cols; i += PLAIN_THREADS) {
        const float value = __bfloat162float(x[i]);
        sum += value * value;
    }
    const float scale = rsqrtf(block_sum(sum) / cols + eps);
    for (int i = threadIdx.x; i < cols; i += PLAIN_THREADS) {
        y[i] = __float2bfloat16(__bfloat162float(x[i]) * scale * __bfloat162float(weight[i]));
    }
}
