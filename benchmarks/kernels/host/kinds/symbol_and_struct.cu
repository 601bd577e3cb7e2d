// task: cubic
// unusual: Copies its coefficients to __constant__ memory in each call, and passes a struct by value.

struct Vectors {
    int n;
    const float* x;
    float* y;
};

__constant__ float coefficients[4];

__global__ void horner(Vectors vectors) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= vectors.n) return;
    float value = 0.0f;
    for (int power = 3; power >= 0; --power) value = value * vectors.x[i] + coefficients[power];
    vectors.y[i] = value;
}

void launch(const float* x, float* y, int n) {
    const float rising[] = {1.0f, -2.0f, 0.5f, 0.25f};
    cudaMemcpyToSymbol(coefficients, rising, sizeof rising);
    horner<<<(n + 127) / 128, 128>>>({n, x, y});
}
