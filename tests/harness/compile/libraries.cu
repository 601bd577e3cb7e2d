// The heavy headers together, so that a clash between them and the stand-ins shows.
#include <array>
#include <bit>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
#include <cuda/barrier>
#include <functional>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cg = cooperative_groups;

static_assert(std::is_same_v<std::conditional_t<true, int64_t, float>, cuda::std::int64_t>);
static_assert(std::get<1>(std::make_tuple(1, 2)) == 2 && std::array<int, 2>{3, 4}[1] == 4);
static_assert(-INFINITY < std::numeric_limits<float>::lowest() && INT64_MAX > INT_MAX);

// @launch cooperative total<<<sm_count, 128>>>(y)
__global__ void total(float* y) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ Reduce::TempStorage storage;
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  float sum = Reduce(storage).Sum(cg::reduce(warp, y[threadIdx.x], cg::plus<float>()));
  cg::this_grid().sync();
  y[blockIdx.x] = sum;
}
