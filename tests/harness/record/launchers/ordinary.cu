// y = 2x + 1 as an application would launch it: with a struct by value, memory of its own and two kernels.
#include <cstdio>

constexpr int THREADS = 128;

struct Shape {
    char tag;
    double unused;
    const float* x;
    int n;
};

__constant__ float terms[2];

__global__ void scale(short tag, Shape shape, float* sums) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < shape.n) sums[i] += terms[0] * shape.x[i];
    if (i == 0) printf("tags %d %c\n", tag, shape.tag);
}

__global__ void shift(const float* sums, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = sums[i] + terms[1];
}

void launch(const float* x, float* y, int n) {
    const float values[] = {2, 1};
    const int blocks = (n + THREADS - 1) / THREADS;
    float* sums;
    cudaMalloc(&sums, n * sizeof(float));
    cudaMemset(sums, 0, n * sizeof(float));
    cudaMemcpyToSymbol(terms, values, sizeof values);
    scale<<<blocks, THREADS>>>(7, Shape{'s', 0, x, n}, sums);
    shift<<<blocks, THREADS>>>(sums, y, n);
    cudaFree(sums);
}
