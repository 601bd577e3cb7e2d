// Every product is an atomic on its row's output.

// @zero y
// @launch matvec<<<dim3(ceil_div(n, 256), n), 256>>>(a, x, y, n)
extern "C" __global__ void matvec(const float* a, const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&y[blockIdx.y], a[blockIdx.y * n + i] * x[i]);
}
