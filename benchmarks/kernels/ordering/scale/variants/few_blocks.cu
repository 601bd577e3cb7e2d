// Eight blocks, which leave most of the GPU idle.

// @launch scale<<<8, 256>>>(x, y, n)
extern "C" __global__ void scale(const float* x, float* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = 3.0f * x[i] + 1.0f;
}
