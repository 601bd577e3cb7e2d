// Each thread takes 32 adjacent elements, so no access is coalesced.

// @launch scale<<<ceil_div(n, 32 * 256), 256>>>(x, y, n)
extern "C" __global__ void scale(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int j = 32 * i; j < min(n, 32 * i + 32); ++j) y[j] = 3.0f * x[j] + 1.0f;
}
