// task: cubic
// unusual: Uploads its coefficients from pinned memory in each call.

__global__ void horner(const float* x, float* y, const float4* coefficients, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float4 c = *coefficients;
    if (i < n) y[i] = ((c.w * x[i] + c.z) * x[i] + c.y) * x[i] + c.x;
}

void launch(const float* x, float* y, int n) {
    static float4 *pinned, *coefficients;
    if (!pinned) {
        cudaMallocHost(&pinned, sizeof(float4));
        cudaMalloc(&coefficients, sizeof(float4));
        *pinned = {1.0f, -2.0f, 0.5f, 0.25f};
    }
    cudaMemcpyAsync(coefficients, pinned, sizeof(float4), cudaMemcpyHostToDevice);
    horner<<<(n + 255) / 256, 256>>>(x, y, coefficients, n);
}
