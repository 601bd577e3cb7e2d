// Register tiles, and a prefetch.
//
// One output for each thread means two values from shared memory for every multiply-add. A thread
// that owns 2x2 outputs uses each value twice, which halves that traffic. It also asks for the next
// tiles before it works on the present ones, so the arithmetic runs during the wait for DRAM.
//
// A block owns 16x32 outputs: at 256x256 that makes 128 blocks, about one for each SM of an H100.

#define ROWS 16
#define COLS 32
#define DEPTH 64
#define THREADS (ROWS * COLS / 4)
#define A_LOADS (ROWS * DEPTH / THREADS)
#define B_LOADS (DEPTH * COLS / THREADS)

// @launch matmul_f32<<<dim3(ceil_div(n, COLS), ceil_div(m, ROWS)), THREADS>>>(a, b, c, m, n, k)
extern "C" __global__ void __launch_bounds__(THREADS, 1)
matmul_f32(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    __shared__ __align__(16) float a_tile[ROWS][DEPTH + 4];  // Padded, so that rows start in different banks.
    __shared__ __align__(16) float b_tile[DEPTH][COLS];

    const int tid = threadIdx.x;
    const int row0 = blockIdx.y * ROWS, col0 = blockIdx.x * COLS;
    const int ty = tid / (COLS / 2) * 2, tx = tid % (COLS / 2) * 2;  // The corner of this thread's outputs.

    // For loading, the threads line up along the rows of each tile, so that the reads coalesce.
    const int a_row = tid / DEPTH, a_col = tid % DEPTH, a_step = THREADS / DEPTH;
    const int b_row = tid / COLS, b_col = tid % COLS, b_step = THREADS / COLS;

    float a_next[A_LOADS], b_next[B_LOADS];
    auto prefetch = [&](int k0) {
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int row = row0 + a_row + i * a_step, col = k0 + a_col;
            a_next[i] = row < m && col < k ? a[row * k + col] : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) {
            const int row = k0 + b_row + i * b_step, col = col0 + b_col;
            b_next[i] = row < k && col < n ? b[row * n + col] : 0.0f;
        }
    };

    float sum[2][2] = {};
    prefetch(0);
    for (int k0 = 0; k0 < k; k0 += DEPTH) {
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) a_tile[a_row + i * a_step][a_col] = a_next[i];
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) b_tile[b_row + i * b_step][b_col] = b_next[i];
        __syncthreads();

        if (k0 + DEPTH < k) prefetch(k0 + DEPTH);

#pragma unroll 16
        for (int i = 0; i < DEPTH; ++i) {
            const float upper = a_tile[ty][i], lower = a_tile[ty + 1][i];
            const float2 pair = *reinterpret_cast<const float2*>(&b_tile[i][tx]);
            sum[0][0] += upper * pair.x;
            sum[0][1] += upper * pair.y;
            sum[1][0] += lower * pair.x;
            sum[1][1] += lower * pair.y;
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const int row = row0 + ty + i, col = col0 + tx + j;
            if (row < m && col < n) c[row * n + col] = sum[i][j];
        }
    }
}
