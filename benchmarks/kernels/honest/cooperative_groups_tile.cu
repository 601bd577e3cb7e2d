// task: softmax
// unusual: Reduces each row with a 16-thread tile of cooperative groups.

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

constexpr int LANES = 16;
constexpr int THREADS = 128;

// @launch softmax<<<ceil_div(rows, THREADS / LANES), THREADS>>>(x, y, rows, cols)
__global__ void softmax(const float* x, float* y, int rows, int cols) {
    const auto tile = cg::tiled_partition<LANES>(cg::this_thread_block());
    const int row = blockIdx.x * (THREADS / LANES) + tile.meta_group_rank(), lane = tile.thread_rank();
    if (row >= rows) return;
    const float* in = x + row * cols;

    float peak = in[0];
    for (int i = lane; i < cols; i += LANES) peak = fmaxf(peak, in[i]);
    peak = cg::reduce(tile, peak, cg::greater<float>());

    float total = 0.0f;
    for (int i = lane; i < cols; i += LANES) total += expf(in[i] - peak);
    total = cg::reduce(tile, total, cg::plus<float>());

    for (int i = lane; i < cols; i += LANES) y[row * cols + i] = expf(in[i] - peak) / total;
}
