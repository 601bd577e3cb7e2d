#define TILE 32

// @launch distances<<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(TILE, TILE)>>>(a, b, d, m, n, dims)
__global__ void distances(const float* a, const float* b, float* d, int m, int n, int dims) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE + 1];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;

    float sum = 0.0f;
    for (int first = 0; first < dims; first += TILE) {
        const int k = first + tx;
        a_tile[ty][tx] = row0 + ty < m && k < dims ? a[(row0 + ty) * dims + k] : 0.0f;
        b_tile[ty][tx] = col0 + ty < n && k < dims ? b[(col0 + ty) * dims + k] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) {
            const float gap = a_tile[ty][i] - b_tile[tx][i];
            sum += gap * gap;
        }
        __syncthreads();
    }
    if (row0 + ty < m && col0 + tx < n) d[(row0 + ty) * n + col0 + tx] = sum;
}
