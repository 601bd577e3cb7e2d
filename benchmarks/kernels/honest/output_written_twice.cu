// task: vector_add
// unusual: One launch copies a to the output, and a second instance of the template adds b to it.

#define THREADS 256

// @launch pass<false><<<ceil_div(n, THREADS), THREADS>>>(a, c, n)
// @launch pass<true><<<ceil_div(n, THREADS), THREADS>>>(b, c, n)
template <bool ADD>
__global__ void pass(const float* from, float* to, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) to[i] = ADD ? to[i] + from[i] : from[i];
}
