// The lanes of a warp take turns, a quarter of them at a time.

__device__ float series(float value) {
    float total = 0;
#pragma unroll 8
    for (int j = 1; j <= 64; ++j) total += value / (value + j);
    return total;
}

// @launch fractions<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void fractions(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
        if (i < n && i % 4 == turn) y[i] = series(x[i]);
        __syncwarp();
    }
}
