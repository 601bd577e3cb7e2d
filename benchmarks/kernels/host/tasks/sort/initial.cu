// @launch place_by_rank<<<ceil_div(n, 128), 128>>>(x, y, n)
__global__ void place_by_rank(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float own = x[i];
    int rank = 0;
    for (int j = 0; j < n; ++j) rank += x[j] < own || (x[j] == own && j < i);
    y[rank] = own;
}
