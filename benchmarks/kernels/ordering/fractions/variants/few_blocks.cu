// Eight blocks, which leave most of the GPU idle.

__device__ float series(float value) {
    float total = 0;
#pragma unroll 8
    for (int j = 1; j <= 64; ++j) total += value / (value + j);
    return total;
}

// @launch fractions<<<8, 1024>>>(x, y, n)
extern "C" __global__ void fractions(const float* x, float* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = series(x[i]);
}
