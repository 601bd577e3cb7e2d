// The habits of code written for nvcc, all in one file.
#include <algorithm>
#include <assert.h>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <float.h>
#include <iostream>
#include <limits>
#include <math.h>
#include <mma.h>
#include <stdint.h>
#include <stdio.h>

using namespace std;

constexpr float kLowest = -INFINITY;
static_assert(kLowest < -FLT_MAX && NAN != NAN && HUGE_VAL > DBL_MAX);
static_assert(FLT_MAX == 3.402823466e38f && FLT_MIN == 1.175494351e-38f && FLT_EPSILON == 1.192092896e-7f);
static_assert(DBL_MAX == 1.7976931348623157e308 && DBL_EPSILON == 2.220446049250313e-16);
static_assert(M_PI == 3.141592653589793 && M_SQRT1_2 == 0.7071067811865476 && M_LOG2E == 1.4426950408889634);
static_assert(INT_MIN == -2147483647 - 1 && UINT32_MAX == ~0u && INT64_MAX == ~0ull >> 1 && SIZE_MAX == ~0ul);
static_assert(sizeof(std::int64_t) == 8 && sizeof(uint) == 4 && sizeof(CUtensorMap) == 128);
static_assert(numeric_limits<int>::min() == INT_MIN && numeric_limits<int8_t>::max() == 127);
static_assert(numeric_limits<uint64_t>::max() == ~0ull && numeric_limits<uint16_t>::min() == 0);
static_assert(numeric_limits<float>::lowest() == -FLT_MAX && numeric_limits<float>::infinity() == INFINITY);
static_assert(std::min(2, 3) == 2 && std::max({1, 5, 2}) == 5 && std::clamp(9, 0, 4) == 4);

// @launch ordinary<<<1, 32>>>(y, nullptr, nullptr, n)
__global__ void ordinary(float* y, const half* h, const __nv_fp8_e4m3* e, int n) {
  assert(n > 0);
  __shared__ float tile[32];
  __pipeline_memcpy_async(&tile[threadIdx.x], y, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sum;
  nvcuda::wmma::fill_fragment(sum, std::sqrt(tile[0]) + max(y[1], kLowest) + std::abs(float(e[0])));
  nvcuda::wmma::store_matrix_sync(y, sum, 16, nvcuda::wmma::mem_row_major);
  if (std::isnan(__half2float(h[0]))) printf("%f\n", __bfloat162float(__float2bfloat16(y[0])));
}
