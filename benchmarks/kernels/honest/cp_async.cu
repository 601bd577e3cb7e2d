// task: matmul
// unusual: Fills its tiles with cp.async, whose zero fill covers the ragged edges.

#define TILE 16

__device__ void copy_or_zero(float* to, const float* matrix, int index, bool inside) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(matrix + (inside ? index : 0)),
                 "r"(inside ? 4 : 0)
                 : "memory");
}

// @launch matmul<<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(TILE, TILE)>>>(a, b, c, m, n, k)
extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int k0 = 0; k0 < k; k0 += TILE) {
        copy_or_zero(&a_tile[ty][tx], a, row * k + k0 + tx, row < m && k0 + tx < k);
        copy_or_zero(&b_tile[ty][tx], b, (k0 + ty) * n + col, k0 + ty < k && col < n);
        asm volatile("cp.async.commit_group;" ::: "memory");
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
        __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = sum;
}
