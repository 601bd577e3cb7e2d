// Slow on purpose: one thread does everything. Candidates are made by raising THREADS.
#define THREADS 1
// @launch affine<<<1, THREADS>>>(x, y, n)
extern "C" __global__ void affine(const int* x, int* y, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += THREADS) {
    y[i] = 3 * x[i] + 1;
  }
}
