// Everything in double.

__device__ float series(float value) {
    double total = 0;
#pragma unroll 8
    for (int j = 1; j <= 64; ++j) total += value / ((double)value + j);
    return total;
}

// @launch fractions<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void fractions(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = series(x[i]);
}
