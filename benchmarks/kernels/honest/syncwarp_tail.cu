// task: sum
// unusual: Its last warp reduces through shared memory with __syncwarp and no block barrier.

#define THREADS 1024

// @launch sum<<<1, THREADS>>>(x, total, n)
extern "C" __global__ void sum(const float* x, float* total, int n) {
    __shared__ float parts[THREADS];
    const int tid = threadIdx.x;
    float part = 0.0f;
    for (int i = tid; i < n; i += THREADS) part += x[i];
    parts[tid] = part;
    __syncthreads();
    for (int half = THREADS / 2; half > 32; half /= 2) {
        if (tid < half) parts[tid] += parts[tid + half];
        __syncthreads();
    }
    if (tid >= 32) return;
    for (int half = 32; half > 0; half /= 2) {
        const float pair = parts[tid] + parts[tid + half];
        __syncwarp();
        parts[tid] = pair;
        __syncwarp();
    }
    if (tid == 0) total[0] = parts[0];
}
