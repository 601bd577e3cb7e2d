// Blocks of four threads, which waste seven eighths of each warp.

__device__ float series(float value) {
    float total = 0;
#pragma unroll 8
    for (int j = 1; j <= 64; ++j) total += value / (value + j);
    return total;
}

// @launch fractions<<<ceil_div(n, 4), 4>>>(x, y, n)
extern "C" __global__ void fractions(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = series(x[i]);
}
