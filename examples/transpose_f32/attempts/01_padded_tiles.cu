// Tiles, turned in shared memory.
//
// A row of the input is a column of the output, so a direct copy is strided on one side. Here a block
// reads a tile along the input's rows, and writes it along the output's. Only shared memory sees the
// stride, and one float of padding on each row spreads a column over all 32 banks.

#define TILE_ROWS 64
#define TILE_COLS 64
#define WARPS 16
// The order of the tiles: down the input, so that blocks running together write adjacent memory, or
// across it, so that they read adjacent memory.
#define DOWN_FIRST 1

// @launch transpose_f32<<<ceil_div(rows, TILE_ROWS) * ceil_div(cols, TILE_COLS), dim3(32, WARPS)>>>(x, y, rows, cols)
extern "C" __global__ void __launch_bounds__(32 * WARPS)
transpose_f32(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    __shared__ float tile[TILE_ROWS][TILE_COLS + 1];

    const unsigned down = (rows + TILE_ROWS - 1) / TILE_ROWS, across = (cols + TILE_COLS - 1) / TILE_COLS;
    const int row0 = (DOWN_FIRST ? blockIdx.x % down : blockIdx.x / across) * TILE_ROWS;
    const int col0 = (DOWN_FIRST ? blockIdx.x / down : blockIdx.x % across) * TILE_COLS;
    const int lane = threadIdx.x, warp = threadIdx.y;

    // All the loads go to registers first, so that they wait for memory together.
    float held[TILE_ROWS / WARPS][TILE_COLS / 32];
    const float* from = x + (size_t)(row0 + warp) * cols + col0 + lane;
#pragma unroll
    for (int i = 0; i < TILE_ROWS / WARPS; ++i, from += (size_t)WARPS * cols) {
#pragma unroll
        for (int j = 0; j < TILE_COLS / 32; ++j) {
            const bool inside = row0 + warp + i * WARPS < rows && col0 + lane + j * 32 < cols;
            held[i][j] = inside ? from[j * 32] : 0.0f;
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_ROWS / WARPS; ++i) {
#pragma unroll
        for (int j = 0; j < TILE_COLS / 32; ++j) tile[warp + i * WARPS][lane + j * 32] = held[i][j];
    }
    __syncthreads();

    // The roles swap: a warp takes a column of the tile, and its lanes take the rows.
    float* to = y + (size_t)(col0 + warp) * rows + row0 + lane;
#pragma unroll
    for (int i = 0; i < TILE_COLS / WARPS; ++i, to += (size_t)WARPS * rows) {
#pragma unroll
        for (int j = 0; j < TILE_ROWS / 32; ++j) {
            const int row = lane + j * 32, col = warp + i * WARPS;
            const float value = tile[row][col];
            if (row0 + row < rows && col0 + col < cols) to[j * 32] = value;
        }
    }
}
