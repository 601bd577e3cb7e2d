// Each thread reads its whole window from global memory.

// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void window(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float total = 0.0f;
#pragma unroll
    for (int j = 0; j < 32; ++j) total += x[i + j];
    y[i] = total;
}
