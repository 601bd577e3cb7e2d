// mma.m16n8k16 and ldmatrix made of shuffles, so that the simulator can run a kernel that uses them.
// Who holds which element follows the PTX manual's fragment layouts.

__device__ __forceinline__ float2 halves_in(unsigned word, int lane) {
    const unsigned fetched = __shfl_sync(~0u, word, lane);
    return __half22float2(reinterpret_cast<const __half2&>(fetched));
}

// Elements (group, pair), (group, pair + 1), (group + 8, pair) and (group + 8, pair + 1) of A x B.
__device__ __noinline__ float4 product(uint4 a, uint2 b) {
    const int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    auto dot = [](float2 p, float2 q) { return p.x * q.x + p.y * q.y; };
    float4 c = {};
#pragma unroll
    for (int k = 0; k < 16; k += 2) {
        const int holder = k % 8 / 2;
        const float2 upper = halves_in(k < 8 ? a.x : a.z, 4 * group + holder);
        const float2 lower = halves_in(k < 8 ? a.y : a.w, 4 * group + holder);
        const float2 left = halves_in(k < 8 ? b.x : b.y, 4 * pair + holder);
        const float2 right = halves_in(k < 8 ? b.x : b.y, 4 * (pair + 1) + holder);
        c = {c.x + dot(upper, left), c.y + dot(upper, right), c.z + dot(lower, left), c.w + dot(lower, right)};
    }
    return c;
}

__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const float4 more = product({a[0], a[1], a[2], a[3]}, {b0, b1});
    c[0] += more.x, c[1] += more.y, c[2] += more.z, c[3] += more.w;
}

template <bool TRANSPOSE>
__device__ __forceinline__ void load_matrices(unsigned (&to)[4], const __half* row) {
    const int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    assert(address % 16 == 0);
#pragma unroll
    for (int matrix = 0; matrix < 4; ++matrix) {
        auto at = [&](int r, int c) -> unsigned {
            const void* start = __cvta_shared_to_generic(__shfl_sync(~0u, address, 8 * matrix + r));
            return static_cast<const unsigned short*>(start)[c];
        };
        to[matrix] = TRANSPOSE ? at(pair, group) | at(pair + 1, group) << 16 : at(group, pair) | at(group, pair + 1) << 16;
    }
}
