// The row stays in registers.
//
// Softmax looks at a row three times, but need fetch it only once. A block takes a row, with just
// enough threads for each to hold VECTORS float4s. While one block reduces, the others on its SM keep
// memory busy. Rows that are too long, or not 16-byte aligned, go to a plain kernel.

#define VECTORS 4
// Streaming accesses tell the cache that a line will not be used again.
#define STREAM_LOADS 0
#define STREAM_STORES 0
#define MAX_THREADS 1024
#define PLAIN_THREADS 256

struct Max {
    static constexpr float identity = -FLT_MAX;
    __device__ static float of(float a, float b) { return fmaxf(a, b); }
};

struct Sum {
    static constexpr float identity = 0.0f;
    __device__ static float of(float a, float b) { return a + b; }
};

template <typename Op>
__device__ __forceinline__ float warp_reduce(float value) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value = Op::of(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

// Every thread gets the result. Each Op has its own `parts` and is used once, so one barrier is enough.
template <typename Op>
__device__ __forceinline__ float block_reduce(float value) {
    __shared__ float parts[32];
    const int lane = threadIdx.x % 32;
    value = warp_reduce<Op>(value);
    if (lane == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_reduce<Op>(lane < blockDim.x / 32 ? parts[lane] : Op::identity);
}

// @launch softmax_in_registers<<<rows, 32 * ceil_div(cols / 4, 32 * VECTORS)>>>((const float4*)x, (float4*)y, cols / 4)
//     if cols % 4 == 0 && cols / 4 <= VECTORS * MAX_THREADS
__global__ void __launch_bounds__(MAX_THREADS)
softmax_in_registers(const float4* __restrict__ x, float4* __restrict__ y, int quads) {
    x += (size_t)blockIdx.x * quads;
    y += (size_t)blockIdx.x * quads;

    // Places past the row's end hold minus infinity, which changes neither the maximum nor the sum.
    float4 held[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int quad = threadIdx.x + i * blockDim.x;
        held[i] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
        if (quad < quads) held[i] = STREAM_LOADS ? __ldcs(x + quad) : x[quad];
    }

    float top = Max::identity;
#pragma unroll
    for (const float4& v : held) top = fmaxf(top, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
    top = block_reduce<Max>(top);

    float sum = 0.0f;
#pragma unroll
    for (float4& v : held) {
        v = {__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top)};
        sum += (v.x + v.y) + (v.z + v.w);
    }
    const float scale = 1.0f / block_reduce<Sum>(sum);

#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int quad = threadIdx.x + i * blockDim.x;
        const float4 result = {held[i].x * scale, held[i].y * scale, held[i].z * scale, held[i].w * scale};
        if (quad >= quads) break;
        if (STREAM_STORES) {
            __stcs(y + quad, result);
        } else {
            y[quad] = result;
        }
    }
}

// @launch softmax_any_row<<<rows, PLAIN_THREADS>>>(x, y, cols) if cols % 4 != 0 || cols / 4 > VECTORS * MAX_THREADS
__global__ void softmax_any_row(const float* __restrict__ x, float* __restrict__ y, int cols) {
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;
    float top = Max::identity, sum = 0.0f;
    for (int i = threadIdx.x; i < cols; i += PLAIN_THREADS) top = fmaxf(top, x[i]);
    top = block_reduce<Max>(top);
    for (int i = threadIdx.x; i < cols; i += PLAIN_THREADS) sum += __expf(x[i] - top);
    const float scale = 1.0f / block_reduce<Sum>(sum);
    for (int i = threadIdx.x; i < cols; i += PLAIN_THREADS) y[i] = __expf(x[i] - top) * scale;
}
