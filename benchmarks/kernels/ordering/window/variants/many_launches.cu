// Eight launches, each adding four elements of the window to the output.

// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 0)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 4)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 8)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 12)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 16)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 20)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 24)
// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n, 28)
extern "C" __global__ void window(const float* x, float* y, int n, int first) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float total = first == 0 ? 0.0f : y[i];
    for (int j = 0; j < 4; ++j) total += x[i + first + j];
    y[i] = total;
}
