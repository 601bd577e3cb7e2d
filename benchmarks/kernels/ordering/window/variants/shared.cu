// A block stages its windows in shared memory.

// @launch window<<<ceil_div(n, 256), 256>>>(x, y, n)
extern "C" __global__ void window(const float* x, float* y, int n) {
    __shared__ float staged[256 + 31];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int j = threadIdx.x; j < 256 + 31; j += 256) {
        const int from = blockIdx.x * 256 + j;
        staged[j] = from < n + 31 ? x[from] : 0.0f;
    }
    __syncthreads();
    if (i >= n) return;
    float total = 0.0f;
#pragma unroll
    for (int j = 0; j < 32; ++j) total += staged[threadIdx.x + j];
    y[i] = total;
}
