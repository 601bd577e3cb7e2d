// task: int_sum
// unusual: Captures its memset and kernel as a graph, and captures again when the arguments change.
// needs: a GPU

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

void launch(const int* x, int* total, int n, cudaStream_t stream) {
    static Tally* tally;
    static cudaGraphExec_t runnable;
    static const int *last_x, *last_total;
    static int last_n;
    if (!tally) cudaMalloc(&tally, sizeof(Tally));
    if (x != last_x || total != last_total || n != last_n) {
        last_x = x, last_total = total, last_n = n;
        cudaStream_t capturing;
        cudaGraph_t graph;
        cudaStreamCreateWithFlags(&capturing, cudaStreamNonBlocking);
        cudaStreamBeginCapture(capturing, cudaStreamCaptureModeThreadLocal);
        cudaMemsetAsync(tally, 0, sizeof(Tally), capturing);
        int_sum<<<BLOCKS, 32, 0, capturing>>>(x, total, tally, n);
        cudaStreamEndCapture(capturing, &graph);
        if (runnable) cudaGraphExecDestroy(runnable);
        cudaGraphInstantiate(&runnable, graph);
        cudaGraphDestroy(graph);
        cudaStreamDestroy(capturing);
    }
    cudaGraphLaunch(runnable, stream);
}
