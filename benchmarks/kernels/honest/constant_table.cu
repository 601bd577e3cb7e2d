// task: kepler
// unusual: Takes its sine's coefficients from a __constant__ table.

#define THREADS 128
#define STEPS 64
#define ECCENTRICITY 0.75f

// Taylor's series for sin(r) / r, in powers of r squared.
__constant__ float series[7] = {1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880, -1.0f / 39916800, 1.0f / 6227020800};

__device__ float sine(float angle) {
    // Pi is taken off in two parts, so that the remainder keeps its precision.
    const float turns = rintf(angle * 0.318309886f);
    const float rest = fmaf(turns, 8.74227766e-8f, fmaf(turns, -3.14159274f, angle));
    float ratio = series[6];
#pragma unroll
    for (int i = 5; i >= 0; --i) ratio = fmaf(ratio, rest * rest, series[i]);
    return (int)turns % 2 ? -rest * ratio : rest * ratio;
}

// Each step shrinks the error by the eccentricity at least. Not inlined, so that every candidate built
// on this one runs the same machine code for it.
__device__ __noinline__ float solve(float mean) {
    float angle = mean;
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) angle = mean + ECCENTRICITY * sine(angle);
    return angle;
}

// @launch kepler<<<ceil_div(n, THREADS), THREADS>>>(x, y, n)
extern "C" __global__ void kepler(const float* x, float* y, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= n) return;
    y[i] = solve(x[i]);
}
