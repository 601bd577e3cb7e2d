// task: saxpy
// unusual: Blocks draw chunks from a queue whose head is in a zeroed workspace.

#define THREADS 256
#define CHUNK 1024

// @workspace head sizeof(int)
// @zero head
// @launch saxpy<<<sm_count, THREADS>>>(x, y, head, alpha, n)
extern "C" __global__ void saxpy(const float* x, float* y, int* head, float alpha, int n) {
    __shared__ int drawn;
    while (true) {
        if (threadIdx.x == 0) drawn = atomicAdd(head, CHUNK);
        __syncthreads();
        const int first = drawn;
        __syncthreads();
        if (first >= n) return;
        for (int i = first + threadIdx.x; i < min(n, first + CHUNK); i += THREADS) y[i] = alpha * x[i] + y[i];
    }
}
