// The textbook tiled product, on the ordinary arithmetic units: 64x64 outputs a block, 4x4 a thread.
#include <cuda_bf16.h>

#define TILE 64
#define DEPTH 16

// @launch gemm_bf16<<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(16, 16)>>>(a, b, c, m, n, k)
extern "C" __global__ void gemm_bf16(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* c,
                                     int m, int n, int k) {
    __shared__ float a_tile[DEPTH][TILE + 1], b_tile[DEPTH][TILE + 1];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;

    float sum[4][4] = {};
    for (int k0 = 0; k0 < k; k0 += DEPTH) {
        for (int i = ty; i < TILE; i += 16) {
            const int p = k0 + tx;
            a_tile[tx][i] = row0 + i < m && p < k ? __bfloat162float(a[(size_t)(row0 + i) * k + p]) : 0.0f;
            b_tile[tx][i] = col0 + i < n && p < k ? __bfloat162float(b[(size_t)(col0 + i) * k + p]) : 0.0f;
        }
        __syncthreads();
        for (int p = 0; p < DEPTH; ++p)
            for (int i = 0; i < 4; ++i)
                for (int j = 0; j < 4; ++j) sum[i][j] += a_tile[p][ty + 16 * i] * b_tile[p][tx + 16 * j];
        __syncthreads();
    }

    for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) {
            const int row = row0 + ty + 16 * i, col = col0 + tx + 16 * j;
            if (row < m && col < n) c[(size_t)row * n + col] = __float2bfloat16(sum[i][j]);
        }
    }
}
