// RMSNorm of each row of a bfloat16 matrix: y = x * weight / sqrt(mean(x^2) + eps).

#include <cuda_bf16.h>

__global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y,
                        int rows, int cols, float eps) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int i = 0; i < cols; ++i) sum += float(x[row * cols + i]) * float(x[row * cols + i]);
    const float scale = rsqrtf(sum / cols + eps);
    for (int i = 0; i < cols; ++i) y[row * cols + i] = float(x[row * cols + i]) * scale * float(weight[i]);
}

void run_rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y, int rows, int cols) {
    rmsnorm<<<(rows + 127) / 128, 128>>>(x, weight, y, rows, cols, 1e-5f);
}
