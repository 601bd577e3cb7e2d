#include <cuda_bf16.h>

// @launch gemm<<<dim3(ceil_div(n, 64), m), 64>>>(a, b, c, n, k)
__global__ void gemm(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* c, int n, int k) {
    const int row = blockIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= n) return;
    float sum = 0.0f;
    for (int i = 0; i < k; ++i) sum += __bfloat162float(a[row * k + i]) * __bfloat162float(b[i * n + col]);
    c[row * n + col] = __float2bfloat16(sum);
}
