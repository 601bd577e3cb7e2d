// Every element is an atomic on the one output.

// @zero total
// @launch reduce<<<ceil_div(n, 256), 256>>>(x, total, n)
extern "C" __global__ void reduce(const int* x, int* total, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(total, x[i]);
}
