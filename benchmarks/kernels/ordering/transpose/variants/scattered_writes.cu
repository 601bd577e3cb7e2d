// Coalesced reads and scattered writes.

// @launch transpose<<<dim3(ceil_div(n, 32), ceil_div(n, 8)), dim3(32, 8)>>>(x, y, n)
extern "C" __global__ void transpose(const float* x, float* y, int n) {
    const int across = blockIdx.x * 32 + threadIdx.x, down = blockIdx.y * 8 + threadIdx.y;
    if (across < n && down < n) y[across * n + down] = x[down * n + across];
}
