// Every kind of directive and argument. It computes nothing.

#include <cuda.h>
#include <cuda_bf16.h>

#define TILE 64

// @workspace partial max(rows / 8, 1) * sizeof(float)
// @tensor_map tiles x box(TILE, 8) swizzle(128)
// @zero partial
// @launch cluster(2) mapped<TILE><<<dim3(2 * ceil_div(cols, TILE), rows), 128, 60000>>>(tiles, partial, lambda) if cols % 8 == 0
// @launch paired<<<2 * rows, dim3(32, 2)>>>((const float4*)x, nullptr, lambda / 3, rows > 4) if cols % 8 != 0
// @zero y if rows < 10
// @launch cooperative last<<<sm_count, 32>>>(partial, y, (long long)rows * cols - 1000, -cols / 7)
template <int N> __global__ void mapped(const __grid_constant__ CUtensorMap map, float* partial, __nv_bfloat16 scale) {}
__global__ void __cluster_dims__(2) paired(const float4* x, float* none, double third, bool is_tall) {}
extern "C" __global__ void last(const float* partial, float* y, long long count, short step) {}
