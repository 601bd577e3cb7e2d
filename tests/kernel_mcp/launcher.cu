// y = 3x + 1 the long way round, with much of what an ordinary launcher does.
#include <cuda_runtime.h>

#define THREADS 128

struct Span {
  int* data;
  int size;
};

__constant__ int factor;

__global__ void accumulate(const int* x, Span sums) {
#pragma unroll 1
  for (int i = threadIdx.x; i < sums.size; i += THREADS) sums.data[i] += factor * x[i];
}

__global__ void add_one(Span sums, int* y) {
#pragma unroll 1
  for (int i = threadIdx.x; i < sums.size; i += THREADS) y[i] = sums.data[i] + 1;
}

void launch(const int* x, int* y, int n) {
  const int three = 3;
  Span sums{nullptr, n};
  cudaMalloc(&sums.data, n * sizeof(int));
  cudaMemset(sums.data, 0, n * sizeof(int));
  cudaMemcpyToSymbol(factor, &three, sizeof three);
  accumulate<<<1, THREADS>>>(x, sums);
  add_one<<<1, THREADS>>>(sums, y);
  cudaFree(sums.data);
}
