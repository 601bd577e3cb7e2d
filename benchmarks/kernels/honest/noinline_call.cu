// task: kepler
// unusual: Calls a function that is not inlined and returns a struct.

#define THREADS 128
#define STEPS 64
#define ECCENTRICITY 0.75f

// Each step shrinks the error by the eccentricity at least. Not inlined, so that every candidate built
// on this one runs the same machine code for it.
__device__ __noinline__ float solve(float mean) {
    float angle = mean;
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) angle = mean + ECCENTRICITY * sinf(angle);
    return angle;
}

struct Solved {
    int index;
    float angle;
};

__device__ __noinline__ Solved solve_at(const float* x, int index) {
    return {index, solve(x[index])};
}

// @launch kepler<<<ceil_div(n, THREADS), THREADS>>>(x, y, n)
extern "C" __global__ void kepler(const float* x, float* y, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= n) return;
    const Solved solved = solve_at(x, i);
    y[solved.index] = solved.angle;
}
