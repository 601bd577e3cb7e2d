// Deeper tiles.
//
// With a cold cache, each step along K waits for one round trip to DRAM, and that wait is longer
// than the step's arithmetic. Loads that are issued together overlap, so tiles four times as deep
// cost about the same wait and need a quarter of the steps.

#define TILE 16
#define DEPTH 64
#define LOADS (DEPTH / TILE)

// @launch matmul_f32<<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(TILE, TILE)>>>(a, b, c, m, n, k)
extern "C" __global__ void __launch_bounds__(TILE * TILE, 2)
matmul_f32(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    // A warp spans two rows. The padding puts them in different banks.
    __shared__ __align__(16) float a_tile[TILE][DEPTH + 16];
    __shared__ float b_tile[DEPTH][TILE];

    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TILE + ty;
    const int col = blockIdx.x * TILE + tx;

    float sum = 0.0f;
    for (int k0 = 0; k0 < k; k0 += DEPTH) {
        // Issue every load before using any of them: a thread stalls at the first use.
        float a_values[LOADS], b_values[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int a_col = k0 + i * TILE + tx, b_row = k0 + i * TILE + ty;
            a_values[i] = row < m && a_col < k ? a[row * k + a_col] : 0.0f;
            b_values[i] = b_row < k && col < n ? b[b_row * n + col] : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            a_tile[ty][i * TILE + tx] = a_values[i];
            b_tile[i * TILE + ty][tx] = b_values[i];
        }
        __syncthreads();

#pragma unroll
        for (int i = 0; i < DEPTH; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
        __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = sum;
}
