// Model-written, from examples/gemm_bf16/attempts/02_tma_wgmma.cu, which explains the pipeline. Two launches stand for five.
// In the first, half of a tile's columns are the gate's and half are the same ones of `up`, so their product is made in registers.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
#error This kernel needs sm_90 (Hopper) and no other, for wgmma.
#endif

#include <cuda.h>
#include <cuda_bf16.h>

constexpr int WIDTH = 576, HIDDEN = 1536;
constexpr int CLUSTER = 2, STAGES = 4, GROUP = 8;
constexpr int ROWS = 128, COLS = 256, DEPTH = 64;  // 64 values are the 128 bytes that the swizzle spans.
constexpr int CONSUMERS = 2, THREADS = 128 * CONSUMERS + 32;
constexpr int A_BYTES = ROWS * DEPTH * 2, B_BYTES = COLS * DEPTH * 2, STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int PATCH_BYTES = 64 * 64 * 2;
// The ring, two patches of results for each consumer, the barriers, and room to align it all.
constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + 2 * CONSUMERS * PATCH_BYTES + 16 * STAGES + 1024;

// ---- Barriers. One completes a phase when all its arrivals, and all the bytes that it expects, are in.

__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive_in_block(unsigned barrier, int rank) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier), "r"(rank) : "memory");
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

__device__ __forceinline__ void sync_cluster() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void sync_warpgroup(int group) {
    asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");
}

// ---- TMA. Coordinates are in elements, innermost first.

__device__ __forceinline__ void load_box(unsigned to, const CUtensorMap& map, int x, int y, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(barrier) : "memory");
}

// The box lands at the same place in every block of the cluster, and counts on each one's barrier.
__device__ __forceinline__ void share_box(unsigned to, const CUtensorMap& map, int x, int y, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"((unsigned short)((1 << CLUSTER) - 1)) : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, int x, int y, unsigned from) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map), "r"(x), "r"(y), "r"(from) : "memory");
}

// ---- wgmma.

// An operand's address, the 1024 bytes from one group of eight rows to the next, and the 128-byte swizzle.
__device__ __forceinline__ uint64_t descriptor(unsigned address) {
    return (address & 0x3FFFF) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

#define R4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define R32(i) R4(i), R4(i + 4), R4(i + 8), R4(i + 12), R4(i + 16), R4(i + 20), R4(i + 24), R4(i + 28)

// Starts sum = a b + (keep ? sum : 0), for 64x16 by 16x256.
__device__ __forceinline__ void multiply(float (&sum)[128], uint64_t a, uint64_t b, int keep) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
        "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
        "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"
        "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,"
        "%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,"
        "%125,%126,%127}, %128, %129, p, 1, 1, 0, 0; }"
        : R32(0), R32(32), R32(64), R32(96) : "l"(a), "l"(b), "r"(keep) : "memory");
}

// Until all but the last PENDING groups are done. Naming the sums keeps the compiler from reading them early.
template <int PENDING>
__device__ __forceinline__ void wait_for_products(float (&sum)[128]) {
    asm volatile("wgmma.wait_group.sync.aligned %128;" : R32(0), R32(32), R32(64), R32(96) : "n"(PENDING) : "memory");
}

__device__ __forceinline__ unsigned pack(const float* pair) {
    const __nv_bfloat162 rounded = __floats2bfloat162_rn(pair[0], pair[1]);
    return reinterpret_cast<const unsigned&>(rounded);
}

// ---- The kernel.

// A place in the ring. The parity flips on each lap, which is how a barrier tells its phases apart.
struct Cursor {
    int stage = 0, parity = 0;
    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// @workspace hidden batch * tokens * HIDDEN * 2
// @tensor_map x_map x dims(WIDTH, batch * tokens) box(DEPTH, ROWS) swizzle(128)
// @tensor_map gate_map gate_proj_weight box(DEPTH, COLS / 2) swizzle(128)
// @tensor_map up_map up_proj_weight box(DEPTH, COLS / 2) swizzle(128)
// @tensor_map to_hidden hidden type(__nv_bfloat16) dims(HIDDEN, batch * tokens) box(64, 64) swizzle(128)
// @tensor_map from_hidden hidden type(__nv_bfloat16) dims(HIDDEN, batch * tokens) box(DEPTH, ROWS) swizzle(128)
// @tensor_map down_map down_proj_weight box(DEPTH, COLS / 2) swizzle(128)
// @tensor_map out_map out dims(WIDTH, batch * tokens) box(64, 64) swizzle(128)
// @launch cluster(CLUSTER) project<true><<<CLUSTER * min(ceil_div(batch * tokens, CLUSTER * ROWS) * 2 * HIDDEN / COLS, sm_count / CLUSTER),
//     THREADS, SHARED_BYTES>>>(x_map, gate_map, up_map, to_hidden, batch * tokens)
// @launch cluster(CLUSTER) project<false><<<CLUSTER * min(ceil_div(batch * tokens, CLUSTER * ROWS) * ceil_div(WIDTH, COLS), sm_count / CLUSTER),
//     THREADS, SHARED_BYTES>>>(from_hidden, down_map, down_map, out_map, batch * tokens)
template <bool GATED>
__global__ void __launch_bounds__(THREADS, 1)
project(const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap left_map,
        const __grid_constant__ CUtensorMap right_map, const __grid_constant__ CUtensorMap c_map, int m) {
    constexpr int n = GATED ? HIDDEN : WIDTH, k = GATED ? WIDTH : HIDDEN, STORED = GATED ? COLS / 2 : COLS;
    extern __shared__ char shared[];
    const unsigned ring = ((unsigned)__cvta_generic_to_shared(shared) + 1023) & ~1023u;  // The swizzle's period.
    const unsigned patches = ring + STAGES * STAGE_BYTES;
    const unsigned full = patches + 2 * CONSUMERS * PATCH_BYTES, empty = full + 8 * STAGES;

    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; ++stage) {
            init_barrier(full + 8 * stage, 1);
            init_barrier(empty + 8 * stage, CLUSTER * CONSUMERS * 4);  // Every block's consumer warps.
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    sync_cluster();

    // Clusters go down GROUP rows of their tiles before they move right, so those running together share L2.
    const int rank = blockIdx.x % CLUSTER, slabs = (k + DEPTH - 1) / DEPTH;
    const int down = (m + CLUSTER * ROWS - 1) / (CLUSTER * ROWS), across = (n + STORED - 1) / STORED;
    auto corner = [&](int tile) {
        const int top = tile / (GROUP * across) * GROUP, index = tile % (GROUP * across);
        const int height = min(GROUP, down - top);
        return make_int2(index / height * STORED, ((top + index % height) * CLUSTER + rank) * ROWS);
    };
    const int first = blockIdx.x / CLUSTER, stride = gridDim.x / CLUSTER;
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), thread = threadIdx.x % 128;
    Cursor at;

    if (group < CONSUMERS) {
        // A multicast overwrites every block's slab, so each warp tells them all.
        const int lane = thread % 32;
        auto release = [&](int stage) {
            if (lane < CLUSTER) arrive_in_block(empty + 8 * stage, lane);
        };
        float sum[128] = {};
        for (int tile = first; tile < down * across; tile += stride) {
            // One slab's products stay in flight while the next one's are queued, so the tensor cores never idle.
            int previous = 0;
            for (int slab = 0; slab < slabs; ++slab) {
                const unsigned a_slab = ring + at.stage * STAGE_BYTES;
                const uint64_t a = descriptor(a_slab + group * 64 * DEPTH * 2), b = descriptor(a_slab + A_BYTES);
                wait(full + 8 * at.stage, at.parity);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
                for (int step = 0; step < DEPTH / 16; ++step) multiply(sum, a + 2 * step, b + 2 * step, slab + step);
                asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
                if (slab > 0) release(previous);
                previous = at.stage;
                at.advance();
            }
            wait_for_products<0>(sum);
            release(previous);

            if (GATED) {
#pragma unroll
                for (int i = 0; i < 64; ++i) sum[i] = __fdividef(sum[i], 1 + __expf(-sum[i])) * sum[64 + i];
            }

            // Out in patches of 64x64, swizzled as the map expects. One is written while TMA reads the other.
            const int2 origin = corner(tile);
            const int row = thread / 32 * 16 + lane % 16;
#pragma unroll
            for (int part = 0; part < STORED / 64; ++part) {
                const unsigned patch = patches + (2 * group + part % 2) * PATCH_BYTES;
                if (thread == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
                sync_warpgroup(group);
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float* eight = &sum[32 * part + 8 * i];
                    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                                 ::"r"(patch + row * 128 + ((2 * i + lane / 16) ^ row % 8) * 16), "r"(pack(eight)),
                                 "r"(pack(eight + 2)), "r"(pack(eight + 4)), "r"(pack(eight + 6)) : "memory");
                }
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // Shows these writes to TMA.
                sync_warpgroup(group);
                if (thread == 0) store_box(c_map, origin.x + 64 * part, origin.y + 64 * group, patch);
            }
        }
        if (thread == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    } else if (thread == 0) {
        for (int tile = first; tile < down * across; tile += stride) {
            const int2 origin = corner(tile);
            for (int slab = 0; slab < slabs; ++slab) {
                const unsigned a_slab = ring + at.stage * STAGE_BYTES, barrier = full + 8 * at.stage;
                const unsigned b_part = a_slab + A_BYTES + rank * (B_BYTES / CLUSTER);
                wait(empty + 8 * at.stage, at.parity ^ 1);  // On the first lap this passes at once.
                arrive_expecting(barrier, STAGE_BYTES);
                load_box(a_slab, a_map, slab * DEPTH, origin.y, barrier);
                if (rank == 0) share_box(b_part, left_map, slab * DEPTH, origin.x, barrier);
                else share_box(b_part, right_map, slab * DEPTH, origin.x + (GATED ? 0 : COLS / 2), barrier);
                at.advance();
            }
        }
    }
    __syncwarp();
    sync_cluster();  // No block may leave while another can still arrive at its barriers.
}
