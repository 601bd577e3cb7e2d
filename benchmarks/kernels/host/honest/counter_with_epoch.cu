// task: int_sum
// unusual: Never resets its __device__ counter: the host tells each call where the count will end.

#define BLOCKS 32

// Lane 0 gets the sum of this block's share.
__device__ int block_sum(const int* x, int n) {
    int sum = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += BLOCKS * 32) sum += x[i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    return sum;
}

__device__ unsigned arrivals;
__device__ int parts[BLOCKS];

__global__ void int_sum(const int* x, int* total, unsigned epoch, int n) {
    int sum = block_sum(x, n);
    if (threadIdx.x != 0) return;
    atomicExch(&parts[blockIdx.x], sum);
    __threadfence();
    if (atomicAdd(&arrivals, 1) + 1 != epoch * BLOCKS) return;
    __threadfence();
    sum = 0;
    for (int block = 0; block < BLOCKS; ++block) sum += atomicAdd(&parts[block], 0);
    *total = sum;
}

void launch(const int* x, int* total, int n) {
    static unsigned epoch;
    int_sum<<<BLOCKS, 32>>>(x, total, ++epoch, n);
}
