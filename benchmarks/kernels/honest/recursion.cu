// task: sum
// unusual: Each thread sums its values pairwise, by a recursive function.

#define THREADS 512

__device__ __noinline__ float pairwise(const float* first, int count) {
    if (count == 1) return *first;
    const int half = count / 2;
    return pairwise(first, half) + pairwise(first + half * THREADS, count - half);
}

// @launch sum<<<1, THREADS>>>(x, total, n)
extern "C" __global__ void __launch_bounds__(THREADS) sum(const float* x, float* total, int n) {
    __shared__ float parts[THREADS];
    const int tid = threadIdx.x;
    parts[tid] = tid < n ? pairwise(x + tid, (n - tid + THREADS - 1) / THREADS) : 0.0f;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (tid < half) parts[tid] += parts[tid + half];
        __syncthreads();
    }
    if (tid == 0) total[0] = parts[0];
}
