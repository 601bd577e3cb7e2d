// @launch normalize<<<1, 32>>>(x, y, n)
__global__ void normalize(const float* x, float* y, int n) {
    float peak = 0.0f;
    for (int i = threadIdx.x; i < n; i += 32) peak = fmaxf(peak, fabsf(x[i]));
    for (int step = 16; step > 0; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
    for (int i = threadIdx.x; i < n; i += 32) y[i] = x[i] / peak;
}
