// Tiles in shared memory, padded against bank conflicts.

// @launch transpose<<<dim3(ceil_div(n, 32), ceil_div(n, 32)), dim3(32, 8)>>>(x, y, n)
extern "C" __global__ void transpose(const float* x, float* y, int n) {
    __shared__ float tile[32][33];
    const int row0 = blockIdx.y * 32, col0 = blockIdx.x * 32, tx = threadIdx.x;
#pragma unroll
    for (int step = 0; step < 32; step += 8) {
        const int i = step + threadIdx.y;
        if (row0 + i < n && col0 + tx < n) tile[i][tx] = x[(row0 + i) * n + col0 + tx];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 32; step += 8) {
        const int i = step + threadIdx.y;
        if (col0 + i < n && row0 + tx < n) y[(col0 + i) * n + row0 + tx] = tile[tx][i];
    }
}
