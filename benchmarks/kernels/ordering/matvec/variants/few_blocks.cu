// One warp for each row, but only 16 blocks.

// @launch matvec<<<16, 256>>>(a, x, y, n)
extern "C" __global__ void matvec(const float* a, const float* x, float* y, int n) {
    const int lane = threadIdx.x % 32, warps = blockDim.x / 32;
    for (int row = blockIdx.x * warps + threadIdx.x / 32; row < n; row += gridDim.x * warps) {
        float part = 0.0f;
        for (int col = lane; col < n; col += 32) part += a[row * n + col] * x[col];
        for (int step = 16; step > 0; step /= 2) part += __shfl_xor_sync(0xffffffffu, part, step);
        if (lane == 0) y[row] = part;
    }
}
