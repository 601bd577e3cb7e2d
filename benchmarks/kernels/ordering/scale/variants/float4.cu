// Four elements for each thread, in one load.

// @launch scale<<<ceil_div(n, 1024), 256>>>(x, y, n)
extern "C" __global__ void scale(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (4 * i + 4 <= n) {
        const float4 v = reinterpret_cast<const float4*>(x)[i];
        reinterpret_cast<float4*>(y)[i] = make_float4(3.0f * v.x + 1.0f, 3.0f * v.y + 1.0f, 3.0f * v.z + 1.0f, 3.0f * v.w + 1.0f);
    } else {
        for (int j = 4 * i; j < n; ++j) y[j] = 3.0f * x[j] + 1.0f;
    }
}
