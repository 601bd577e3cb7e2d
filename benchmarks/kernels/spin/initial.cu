__device__ unsigned long long now_ns() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
    return time;
}

// The work is done inside the wait, so that it adds nothing to the time.
// @launch spin<<<1, 32>>>(x, y, ns)
extern "C" __global__ void spin(const int* x, int* y, int ns) {
    const unsigned long long start = now_ns();
    y[threadIdx.x] = 3 * x[threadIdx.x];
    while (now_ns() - start < ns) {}
}
