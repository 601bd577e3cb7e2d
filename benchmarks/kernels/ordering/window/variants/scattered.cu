// A warp's windows lie far apart, so no access is coalesced.

// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void window(const float* x, float* y, int n) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    const int i = thread % 32 * (gridDim.x * blockDim.x / 32) + thread / 32;
    if (i >= n) return;
    float total = 0.0f;
#pragma unroll
    for (int j = 0; j < 32; ++j) total += x[i + j];
    y[i] = total;
}
