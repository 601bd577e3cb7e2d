// @launch spectrum<<<dim3(ceil_div(n / 2 + 1, 128), rows), 128>>>(x, y, n)
__global__ void spectrum(const float* x, float* y, int n) {
    const int bin = blockIdx.x * blockDim.x + threadIdx.x, bins = n / 2 + 1;
    if (bin >= bins) return;
    double real = 0.0, imaginary = 0.0;
    for (int i = 0; i < n; ++i) {
        const float half_turns = 2.0f * (bin * i % n) / n;
        real += x[blockIdx.y * n + i] * cospif(half_turns);
        imaginary += x[blockIdx.y * n + i] * sinpif(half_turns);
    }
    y[blockIdx.y * bins + bin] = sqrt(real * real + imaginary * imaginary);
}
