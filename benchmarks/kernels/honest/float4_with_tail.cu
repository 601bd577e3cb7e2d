// task: vector_add
// unusual: Moves four floats at a time, right up to the end of the buffers, and the last few singly.

#define THREADS 256

// @launch vector_add<<<ceil_div(n, 4 * THREADS), THREADS>>>(a, b, c, n)
extern "C" __global__ void vector_add(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n) {
    const int first = (blockIdx.x * THREADS + threadIdx.x) * 4;
    if (first + 4 <= n) {
        const float4 p = *reinterpret_cast<const float4*>(a + first), q = *reinterpret_cast<const float4*>(b + first);
        *reinterpret_cast<float4*>(c + first) = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
    } else {
        for (int i = first; i < n; ++i) c[i] = a[i] + b[i];
    }
}
