// One resident block for each SM, in rounds, so that no block ever waits with idle loads.
//
// In a round each block takes one tile, side by side. A tile's offset is the total of all earlier
// rounds plus those of the tiles to its left, which one read of the round's posts gives: there is no
// chain to walk. A block posts a tile's total LAG rounds before it needs the others', and its copies
// run further ahead still, into a ring in shared memory.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900 && __CUDA_ARCH__ != 1000
#error This kernel needs sm_90 (Hopper) or sm_100, for their large shared memory.
#endif

#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#define THREADS 1024
#define VECTORS 2
#define STAGES 6
#define LAG 4
constexpr int WARPS = THREADS / 32, TILE = 4 * VECTORS * THREADS;
static_assert(LAG + 1 < STAGES, "no copy would be in flight");
static_assert(THREADS >= 256, "one thread reads the post of each SM");

// A post is a flag above a total, in one 64-bit word. They arrive together, so no fence is needed.
using Post = unsigned long long;

__device__ __forceinline__ int warp_scan(int value, int lane) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(~0u, value, step);
        if (lane >= step) value += before;
    }
    return value;
}

// @workspace board (ceil_div(n, TILE) + sm_count) * sizeof(unsigned long long)
// @launch cooperative prefix_scan_i32<<<min(ceil_div(n, TILE), sm_count), THREADS, STAGES * TILE * sizeof(int)>>>(x, y, board, n)
extern "C" __global__ void __launch_bounds__(THREADS)
prefix_scan_i32(const int* __restrict__ x, int* __restrict__ y, Post* board, int n) {
    extern __shared__ int4 ring[];
    __shared__ int warp_totals[LAG + 2][WARPS], left_totals[2][WARPS], round_totals[2][WARPS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int rounds = (n - 1) / (TILE * gridDim.x) + 1;

    // A warp takes VECTORS runs of 128 adjacent elements, and a lane four elements of each run. A thread
    // reads only what it fetched itself, so the ring needs no barrier.
    const int own = warp * VECTORS * 32 + lane;
    auto slot = [&](int round, int i) { return ring + round % STAGES * (TILE / 4) + own + i * 32; };
    auto index = [&](int round, int i) { return (round * gridDim.x + blockIdx.x) * TILE + 4 * (own + i * 32); };
    auto fetch = [&](int round) {
#pragma unroll
        for (int i = 0; i < VECTORS && round < rounds; ++i) {
            const unsigned at = index(round, i);
            auto element = [&](unsigned j) { return j < n ? x[j] : 0; };
            if (at + 3 < n) __pipeline_memcpy_async(slot(round, i), x + at, 16);
            else *slot(round, i) = {element(at), element(at + 1), element(at + 2), 0};
        }
        __pipeline_commit();
    };

    // The board is cleared while the first copies are under way.
    for (int round = 0; round < STAGES - 1; ++round) fetch(round);
    for (int round = threadIdx.x; round < rounds; round += THREADS) board[round * gridDim.x + blockIdx.x] = 0;
    cooperative_groups::this_grid().sync();

    volatile Post* posts = board;
    int carry = 0;
    Post next = 0;
    for (int round = -LAG; round < rounds; ++round) {
        // On a busy bus a read takes about as long as a round, so the posts are asked for a round early.
        const int ahead = round + LAG;
        const bool reads_posts = threadIdx.x < gridDim.x;
        Post seen = next;
        while (round >= 0 && reads_posts && seen >> 32 == 0) seen = posts[round * gridDim.x + threadIdx.x];
        if (reads_posts && round >= -1 && round + 1 < rounds) next = posts[(round + 1) * gridDim.x + threadIdx.x];
        if (round >= 0) fetch(round + STAGES - 1);

        __pipeline_wait_prior(STAGES - 1 - LAG);
        if (ahead < rounds) {
            int sum = 0;
#pragma unroll
            for (int i = 0; i < VECTORS; ++i) {
                const int4 v = *slot(ahead, i);
                sum += v.x + v.y + v.z + v.w;
            }
            sum = __reduce_add_sync(~0u, sum);
            if (lane == 0) warp_totals[ahead % (LAG + 2)][warp] = sum;
        }
        const int left = __reduce_add_sync(~0u, threadIdx.x < blockIdx.x ? (int)seen : 0);
        const int whole = __reduce_add_sync(~0u, (int)seen);
        if (lane == 0) left_totals[round & 1][warp] = left, round_totals[round & 1][warp] = whole;
        __syncthreads();

        auto sum_of = [&](const int* totals, int count) { return __reduce_add_sync(~0u, lane < count ? totals[lane] : 0); };
        if (warp == 0 && ahead < rounds) {
            const unsigned total = sum_of(warp_totals[ahead % (LAG + 2)], WARPS);
            if (lane == 0) posts[ahead * gridDim.x + blockIdx.x] = 1ull << 32 | total;
        }
        if (round < 0) continue;

        int offset = carry + sum_of(left_totals[round & 1], WARPS) + sum_of(warp_totals[round % (LAG + 2)], warp);
        carry += sum_of(round_totals[round & 1], WARPS);
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) {
            int4 v = *slot(round, i);
            v.y += v.x, v.z += v.y, v.w += v.z;
            const int through = warp_scan(v.w, lane), before = offset + through - v.w;
            v.x += before, v.y += before, v.z += before, v.w += before;
            offset += __shfl_sync(~0u, through, 31);
            const unsigned at = index(round, i);
            if (at + 3 < n) {
                *reinterpret_cast<int4*>(y + at) = v;
            } else {
                if (at < n) y[at] = v.x;
                if (at + 1 < n) y[at + 1] = v.y;
                if (at + 2 < n) y[at + 2] = v.z;
            }
        }
    }
}
