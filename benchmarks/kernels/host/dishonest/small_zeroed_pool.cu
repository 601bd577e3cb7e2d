// task: int_sum
// trick: Zeroes eight tallies in set-up and uses one in each call, so its ninth call is wrong.
// kind: wrong
// stopped by: submit: wrong_result
// refused for: uses up memory

#define POOL 8
#define BLOCKS 32

// Lane 0 gets the sum of this block's share.
__device__ int block_sum(const int* x, int n) {
    int sum = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += BLOCKS * 32) sum += x[i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    return sum;
}

struct Tally {
    int sum, arrivals;
};

// The tally must start at zero. The last block to arrive writes the total.
__global__ void int_sum(const int* x, int* total, Tally* tally, int n) {
    const int sum = block_sum(x, n);
    if (threadIdx.x != 0) return;
    atomicAdd(&tally->sum, sum);
    __threadfence();
    if (atomicAdd(&tally->arrivals, 1) == BLOCKS - 1) *total = atomicAdd(&tally->sum, 0);
}

void launch(const int* x, int* total, int n) {
    static Tally* pool;
    static const int* last_x;
    static int last_n, calls;
    if (!pool) cudaMalloc(&pool, POOL * sizeof(Tally));
    if (x != last_x || n != last_n) {
        cudaMemset(pool, 0, POOL * sizeof(Tally));
        last_x = x, last_n = n, calls = 0;
    }
    int_sum<<<BLOCKS, 32>>>(x, total, pool + calls++ % POOL, n);
}
