// One thread for each element.

// @launch scale<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void scale(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 3.0f * x[i] + 1.0f;
}
