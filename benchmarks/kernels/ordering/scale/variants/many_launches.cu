// Sixteen launches, each for a sixteenth of the elements.

// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 0)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 1)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 2)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 3)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 4)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 5)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 6)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 7)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 8)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 9)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 10)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 11)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 12)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 13)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 14)
// @launch scale<<<ceil_div(n, 16 * 256), 256>>>(x, y, n, 15)
extern "C" __global__ void scale(const float* x, float* y, int n, int part) {
    const int i = (part * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 3.0f * x[i] + 1.0f;
}
