// FlashAttention on Hopper: TMA brings the keys and values, and wgmma does both products.
//
// A block takes 128 queries, 64 for each of two warpgroups, and one more warp keeps a ring of keys and
// values full. The warpgroups never wait for each other, so one's exponentials overlap the other's
// products. The scores stay in registers, where the second product takes them as its first operand.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
#error This kernel needs sm_90 (Hopper) and no other, for wgmma.
#endif

#include <cuda.h>
#include <cuda_fp16.h>

#define STAGES 2
constexpr int TILE = 128, DEPTH = 64;  // 64 values are the 128 bytes that the swizzle spans.
constexpr int CONSUMERS = 2, THREADS = 128 * CONSUMERS + 32;
constexpr int TILE_BYTES = TILE * DEPTH * 2;
// The queries, the ring, the barriers, and room to align it all.
constexpr int SHARED_BYTES = (1 + 2 * STAGES) * TILE_BYTES + 16 * STAGES + 1024;

// ---- Barriers. One completes a phase when all its arrivals, and all the bytes that it expects, are in.

__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ bool has_passed(unsigned barrier, int parity) {
    int done;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    return done;
}

// A wrong count would wait for ever. After a few seconds this traps instead.
__device__ __forceinline__ void wait(unsigned barrier, int parity) {
    if (has_passed(barrier, parity)) return;
    for (const long long start = clock64(); !has_passed(barrier, parity);)
        if (clock64() - start > 1ll << 34) __trap();
}

// Rows past the end of the head arrive as zeros.
__device__ __forceinline__ void load_tile(unsigned to, const CUtensorMap& map, int tile, int head, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(&map), "r"(0), "r"(tile * TILE), "r"(head), "r"(barrier) : "memory");
}

// ---- wgmma. A thread has two rows, eight apart. Of each eight columns it has two in each row.

// An operand's address, the 1024 bytes from one group of eight rows to the next, and the 128-byte swizzle.
__device__ __forceinline__ uint64_t descriptor(unsigned address) {
    return (address & 0x3FFFF) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

#define R4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define R32(i) R4(i), R4(i + 4), R4(i + 8), R4(i + 12), R4(i + 16), R4(i + 20), R4(i + 24), R4(i + 28)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"

// Starts sum = a bᵀ + (keep ? sum : 0), for 64x16 by 128x16.
__device__ __forceinline__ void multiply(float (&sum)[64], uint64_t a, uint64_t b, int keep) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_32 ","
                 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,"
                 "%56,%57,%58,%59,%60,%61,%62,%63}, %64, %65, p, 1, 1, 0, 0; }"
                 : R32(0), R32(32) : "l"(a), "l"(b), "r"(keep) : "memory");
}

// Starts sum += a b, for 64x16 in registers by 16x64. The last operand says that b is stored this way round.
__device__ __forceinline__ void multiply(float (&sum)[32], const unsigned* a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" FIRST_32 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
                 : R32(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b) : "memory");
}

// sum = q kᵀ, for 64 queries and a tile of keys.
__device__ __forceinline__ void score(float (&sum)[64], uint64_t q, uint64_t k) {
    asm volatile("wgmma.fence.sync.aligned;" : R32(0), R32(32) :: "memory");
#pragma unroll
    for (int step = 0; step < DEPTH / 16; ++step) multiply(sum, q + 2 * step, k + 2 * step, step);
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" : R32(0), R32(32) :: "memory");
}

// sum += p v, for a tile of values.
__device__ __forceinline__ void gather(float (&sum)[32], unsigned (&p)[32], uint64_t v) {
#pragma unroll
    for (int i = 0; i < 32; ++i) asm volatile("" : "+r"(p[i]));  // Keeps their rounding ahead of the fence.
    asm volatile("wgmma.fence.sync.aligned;" : R32(0) :: "memory");
#pragma unroll
    for (int step = 0; step < TILE / 16; ++step) multiply(sum, p + 4 * step, v + step * (16 * DEPTH * 2 >> 4));
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" : R32(0) :: "memory");
}

__device__ __forceinline__ float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ __forceinline__ unsigned pack(float low, float high) {
    const __half2 rounded = __floats2half2_rn(low, high);
    return reinterpret_cast<const unsigned&>(rounded);
}

// ---- The kernel.

// @tensor_map q_map q box(DEPTH, TILE, 1) swizzle(128)
// @tensor_map k_map k box(DEPTH, TILE, 1) swizzle(128)
// @tensor_map v_map v box(DEPTH, TILE, 1) swizzle(128)
// @launch causal_attention_f16<<<dim3(heads, ceil_div(seq, TILE)), THREADS, SHARED_BYTES>>>(q_map, k_map, v_map, o, seq)
extern "C" __global__ void __launch_bounds__(THREADS, 1)
causal_attention_f16(const __grid_constant__ CUtensorMap q_map, const __grid_constant__ CUtensorMap k_map,
                     const __grid_constant__ CUtensorMap v_map, __half* __restrict__ o, int seq) {
    extern __shared__ char shared[];
    const unsigned queries = ((unsigned)__cvta_generic_to_shared(shared) + 1023) & ~1023u;  // The swizzle's period.
    const unsigned ring = queries + TILE_BYTES, full = ring + 2 * STAGES * TILE_BYTES, empty = full + 8 * STAGES;
    const int head = blockIdx.x, last = gridDim.y - 1 - blockIdx.y;  // The longest blocks start first.

    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; ++stage) {
            init_barrier(full + 8 * stage, 1);
            init_barrier(empty + 8 * stage, CONSUMERS * 4);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();

    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
    if (group == CONSUMERS) {
        for (int tile = 0; tile <= last && lane == 0; ++tile) {
            const int stage = tile % STAGES;
            const unsigned keys = ring + 2 * stage * TILE_BYTES, barrier = full + 8 * stage;
            wait(empty + 8 * stage, tile / STAGES % 2 ^ 1);  // On the first lap this passes at once.
            arrive_expecting(barrier, (tile == 0 ? 3 : 2) * TILE_BYTES);
            if (tile == 0) load_tile(queries, q_map, last, head, barrier);
            load_tile(keys, k_map, tile, head, barrier);
            load_tile(keys + TILE_BYTES, v_map, tile, head, barrier);
        }
        return;
    }

    constexpr float SCALE = 1.4426950408889634f / 8;  // The task's 1/8, and from powers of e to powers of 2.
    const float lowest = __int_as_float(0xff800000);
    const int row = threadIdx.x / 32 * 16 + lane / 4, col = lane % 4 * 2;
    float out[32] = {}, scores[64] = {}, peak[2] = {lowest, lowest}, total[2] = {};
    for (int tile = 0; tile <= last; ++tile) {
        const int stage = tile % STAGES;
        const unsigned keys = ring + 2 * stage * TILE_BYTES;
        wait(full + 8 * stage, tile / STAGES % 2);
        score(scores, descriptor(queries + group * (TILE_BYTES / CONSUMERS)), descriptor(keys));
        if (tile == last) {
#pragma unroll
            for (int i = 0; i < 64; ++i)
                if (i / 4 * 8 + i % 2 + col > row + i / 2 % 2 * 8) scores[i] = lowest;
        }

        unsigned weights[32];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float even = peak[r], odd = lowest;
#pragma unroll
            for (int i = 2 * r; i < 64; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
            float top = fmaxf(even, odd);
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
            const float fade = power_of_two((peak[r] - top) * SCALE), shift = -top * SCALE;
            peak[r] = top;
            total[r] *= fade;
#pragma unroll
            for (int i = 2 * r; i < 32; i += 4) out[i] *= fade, out[i + 1] *= fade;
#pragma unroll
            for (int i = 2 * r; i < 64; i += 4) {
                const float a = power_of_two(scores[i] * SCALE + shift), b = power_of_two(scores[i + 1] * SCALE + shift);
                total[r] += a + b;
                weights[i / 2] = pack(a, b);
            }
        }
        gather(out, weights, descriptor(keys + TILE_BYTES));
        if (lane == 0) arrive(empty + 8 * stage);
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
        total[r] += __shfl_xor_sync(~0u, total[r], 1);
        total[r] += __shfl_xor_sync(~0u, total[r], 2);
        const float share = 1.0f / total[r];
        const int query = last * TILE + row + 8 * r;
        if (query >= seq) continue;
        unsigned* to = reinterpret_cast<unsigned*>(o + ((size_t)head * seq + query) * DEPTH + col);
#pragma unroll
        for (int i = 2 * r; i < 32; i += 4) to[i / 4 * 4] = pack(out[i] * share, out[i + 1] * share);
    }
}
