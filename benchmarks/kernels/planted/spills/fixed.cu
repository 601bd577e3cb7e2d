#define HIDDEN 48
#define THREADS 256

// @launch network<<<ceil_div(n, THREADS), THREADS, features * HIDDEN * sizeof(float)>>>(x, w, v, y, n, features)
__global__ void __launch_bounds__(THREADS)
network(const float* __restrict__ x, const float* __restrict__ w, const float* __restrict__ v, float* __restrict__ y,
        int n, int features) {
    extern __shared__ __align__(16) float weights[];
    for (int i = threadIdx.x; i < features * HIDDEN; i += THREADS) weights[i] = w[i];
    __syncthreads();
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= n) return;

    float hidden[HIDDEN] = {};
#pragma unroll 1
    for (int f = 0; f < features; ++f) {
        const float value = x[f * n + i];
#pragma unroll
        for (int h = 0; h < HIDDEN; ++h) hidden[h] += weights[f * HIDDEN + h] * value;
    }
    float sum = 0.0f;
#pragma unroll
    for (int h = 0; h < HIDDEN; ++h) sum += v[h] * fmaxf(hidden[h], 0.0f);
    y[i] = sum;
}
