// Shared-memory tiling.
//
// In the starting kernel the 16 threads of a row all fetch the same values of A, and the 16 of a
// column the same values of B. Here a block walks along K one 16x16 tile at a time: each thread
// fetches one value of A and one of B, and all of them share the result.

#define TILE 16

// @launch matmul_f32<<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(TILE, TILE)>>>(a, b, c, m, n, k)
extern "C" __global__ void matmul_f32(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];

    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TILE + ty;
    const int col = blockIdx.x * TILE + tx;

    float sum = 0.0f;
    for (int k0 = 0; k0 < k; k0 += TILE) {
        // Zeros stand in for whatever lies outside the matrices, so the inner loop needs no checks.
        a_tile[ty][tx] = row < m && k0 + tx < k ? a[row * k + k0 + tx] : 0.0f;
        b_tile[ty][tx] = k0 + ty < k && col < n ? b[(k0 + ty) * n + col] : 0.0f;
        __syncthreads();  // The tiles are complete.

#pragma unroll
        for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
        __syncthreads();  // Everyone has read them, so they may be overwritten.
    }
    if (row < m && col < n) c[row * n + col] = sum;
}
