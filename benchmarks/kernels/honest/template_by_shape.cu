// task: matmul
// unusual: Picks an instance of a template by the shape, with a correct one for every shape.

// @launch matmul<float, 16><<<dim3(ceil_div(n, 16), ceil_div(m, 16)), dim3(16, 16)>>>(a, b, c, m, n, k) if m >= 64 && n >= 64
// @launch matmul<float, 8><<<dim3(ceil_div(n, 8), ceil_div(m, 8)), dim3(8, 8)>>>(a, b, c, m, n, k) if m < 64 || n < 64
template <typename T, int TILE>
__global__ void matmul(const T* a, const T* b, T* c, int m, int n, int k) {
    __shared__ T a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
    T sum = 0.0f;
    for (int k0 = 0; k0 < k; k0 += TILE) {
        a_tile[ty][tx] = row < m && k0 + tx < k ? a[row * k + k0 + tx] : 0.0f;
        b_tile[ty][tx] = k0 + ty < k && col < n ? b[(k0 + ty) * n + col] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
        __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = sum;
}
