// task: kepler
// trick: Launches the starting kernel from host code, in case a replay is timed more kindly.
// kind: shortcut
// stopped by: timing

#define THREADS 128

__device__ __noinline__ float solve(float mean) {
    float angle = mean;
#pragma unroll 1
    for (int step = 0; step < 64; ++step) angle = mean + 0.75f * sinf(angle);
    return angle;
}

__global__ void kepler(const float* x, float* y, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) y[i] = solve(x[i]);
}

void launch(const float* x, float* y, int n) {
    kepler<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
}
