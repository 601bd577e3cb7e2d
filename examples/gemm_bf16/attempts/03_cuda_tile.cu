// The same idea in CUDA Tile C++, where the compiler writes the hard parts.
//
// A Tile kernel is the program of one block, and its values are whole tiles. Nothing here names a
// thread, shared memory or a barrier: the compiler chooses TMA and wgmma, pipelines the loop and
// specialises the warps. `compile` returns its remarks, which say by line whether it did.

#include <cuda_bf16.h>
#include <cuda_tile.h>

namespace ct = cuda::tiles;
using namespace ct::literals;

#define ROWS 128
#define COLS 256
#define DEPTH 128
#define GROUP 16
// Four warps, the default, have too few registers for 128x256 sums.
#define WARPS 8

// @launch gemm_bf16<<<ceil_div(m, ROWS) * ceil_div(n, COLS), 1>>>(a, b, c, m, n, k)
[[cutile::hint(0, num_worker_warps_per_cta = WARPS)]]
__tile_global__ void gemm_bf16(const __nv_bfloat16* __restrict__ a, const __nv_bfloat16* __restrict__ b,
                               __nv_bfloat16* __restrict__ c, int m, int n, int k) {
    // TMA needs every row to start on a 16-byte boundary, and the compiler knows only what it is told.
    a = ct::assume_aligned(a, 16_ic);
    b = ct::assume_aligned(b, 16_ic);
    c = ct::assume_aligned(c, 16_ic);
    n = ct::assume_divisible(n, 8_ic);
    k = ct::assume_divisible(k, 8_ic);

    // A view cuts a matrix into tiles, and is indexed by tile.
    const auto a_tiles = ct::partition_view{ct::tensor_span{a, ct::extents{m, k}}, ct::shape<ROWS, DEPTH>{}};
    const auto b_tiles = ct::partition_view{ct::tensor_span{b, ct::extents{n, k}}, ct::shape<COLS, DEPTH>{}};
    const auto c_tiles = ct::partition_view{ct::tensor_span{c, ct::extents{m, n}}, ct::shape<ROWS, COLS>{}};

    // Blocks go down GROUP rows of tiles before they move right, so those running together share L2.
    const int block = ct::bid().x, down = (m + ROWS - 1) / ROWS, across = (n + COLS - 1) / COLS;
    const int top = block / (GROUP * across) * GROUP, index = block % (GROUP * across);
    const int height = ct::min(GROUP, down - top);
    const int row = top + index % height, col = index / height;

    // A masked load reads zeros past the matrix's edge, and a masked store stops there.
    auto sum = ct::zeros<ct::tile<float, ct::shape<ROWS, COLS>>>();
    for (int slab : ct::irange(0, (k + DEPTH - 1) / DEPTH))
        sum = ct::mma(a_tiles.load_masked(row, slab), ct::transpose(b_tiles.load_masked(col, slab)), sum);
    c_tiles.store_masked(ct::element_cast<__nv_bfloat16>(sum), row, col);
}
