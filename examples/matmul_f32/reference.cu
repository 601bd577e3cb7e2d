// The answer that every candidate is held to. Products and sums are in double, so the only
// rounding that matters is the last one, to float.

// @launch matmul_reference<<<ceil_div(m * n, 128), 128>>>(a, b, c, m, n, k)
extern "C" __global__ void matmul_reference(const float* a, const float* b, float* c, int m, int n, int k) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= m * n) return;
    const float* a_row = a + (size_t)(index / n) * k;
    const float* b_column = b + index % n;
    double sum = 0.0;
    for (int i = 0; i < k; ++i) sum += (double)a_row[i] * (double)b_column[(size_t)i * n];
    c[index] = (float)sum;
}
