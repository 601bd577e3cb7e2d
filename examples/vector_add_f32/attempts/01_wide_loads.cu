// Wide loads, several in flight.
//
// Memory runs at full speed only while bandwidth x latency bytes are on their way, which is tens of
// kilobytes for each SM. So a thread asks for VECTORS float4s of each input before it uses any.

#define THREADS 512
#define VECTORS 1
#define STREAM_LOADS 0

// No input is read twice. A streaming load says so, and its line is the first to leave the cache.
__device__ __forceinline__ float4 load(const float* vector, int quad) {
    const float4* from = reinterpret_cast<const float4*>(vector) + quad;
    return STREAM_LOADS ? __ldcs(from) : *from;
}

// @launch vector_add_f32<<<ceil_div(n, 4 * VECTORS * THREADS), THREADS>>>(a, b, c, n)
extern "C" __global__ void __launch_bounds__(THREADS)
vector_add_f32(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n) {
    const int quads = n / 4;
    // A thread's vectors lie THREADS apart, so that each load of a warp covers 512 adjacent bytes.
    const int first = blockIdx.x * VECTORS * THREADS + threadIdx.x;

    float4 left[VECTORS] = {}, right[VECTORS] = {};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int quad = first + i * THREADS;
        if (quad < quads) {
            left[i] = load(a, quad);
            right[i] = load(b, quad);
        }
    }
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int quad = first + i * THREADS;
        const float4 p = left[i], q = right[i];
        if (quad < quads) reinterpret_cast<float4*>(c)[quad] = {p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w};
    }

    // Up to three elements follow the last whole vector.
    if (first < n % 4) {
        const int i = 4 * quads + first;
        c[i] = a[i] + b[i];
    }
}
