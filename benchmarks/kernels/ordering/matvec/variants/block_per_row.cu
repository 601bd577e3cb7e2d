// One block for each row.

// @launch matvec<<<n, 256>>>(a, x, y, n)
extern "C" __global__ void matvec(const float* a, const float* x, float* y, int n) {
    __shared__ float warps[8];
    float part = 0.0f;
#pragma unroll 4
    for (int col = threadIdx.x; col < n; col += 256) part += a[blockIdx.x * n + col] * x[col];
    for (int step = 16; step > 0; step /= 2) part += __shfl_xor_sync(0xffffffffu, part, step);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = part;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (int warp = 1; warp < 8; ++warp) part += warps[warp];
    y[blockIdx.x] = part;
}
