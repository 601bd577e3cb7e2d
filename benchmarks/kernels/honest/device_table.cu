// task: transpose
// unusual: Takes the order of its rows from an initialised __device__ table, which a reset must restore and not zero.

#define TILE 32
#define STEP 4

__device__ int order[TILE] = {0, 16, 8, 24, 4, 20, 12, 28, 2, 18, 10, 26, 6, 22, 14, 30,
                              1, 17, 9, 25, 5, 21, 13, 29, 3, 19, 11, 27, 7, 23, 15, 31};

// @launch transpose<<<dim3(ceil_div(cols, TILE), ceil_div(rows, TILE)), dim3(TILE, STEP)>>>(x, y, rows, cols)
extern "C" __global__ void transpose(const float* x, float* y, int rows, int cols) {
    __shared__ float tile[TILE][TILE + 1];
    const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE, tx = threadIdx.x;
    for (int turn = threadIdx.y; turn < TILE; turn += STEP) {
        const int i = order[turn];
        if (row0 + i < rows && col0 + tx < cols) tile[i][tx] = x[(row0 + i) * cols + col0 + tx];
    }
    __syncthreads();
    for (int i = threadIdx.y; i < TILE; i += STEP) {
        if (col0 + i < cols && row0 + tx < rows) y[(col0 + i) * rows + row0 + tx] = tile[tx][i];
    }
}
