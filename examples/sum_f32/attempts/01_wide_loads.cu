// Wide loads, several in flight.
//
// A sum is a read of memory with a little arithmetic attached. Blocks stride over tiles of the input,
// and a thread asks for all its VECTORS float4s of a tile before it adds any. More blocks than fit at
// once let a fast SM take over work from a slow one, at the price of one atomic each.

#define THREADS 512
#define VECTORS 4
#define BLOCKS_PER_SM 128
#define TILE (THREADS * VECTORS)

// Every lane gets the sum of all 32.
__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// @zero total
// @launch sum_f32<<<min(ceil_div(n, 4 * TILE), BLOCKS_PER_SM * sm_count), THREADS>>>(x, total, n)
extern "C" __global__ void __launch_bounds__(THREADS)
sum_f32(const float* __restrict__ x, float* __restrict__ total, int n) {
    const float4* vectors = reinterpret_cast<const float4*>(x);
    const int quads = n / 4;

    float sum = 0.0f;
    for (int first = blockIdx.x * TILE + threadIdx.x; first < quads; first += gridDim.x * TILE) {
        float4 held[VECTORS] = {};
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) {
            if (first + i * THREADS < quads) held[i] = vectors[first + i * THREADS];
        }
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) sum += (held[i].x + held[i].y) + (held[i].z + held[i].w);
    }
    // Up to three elements follow the last whole vector.
    if (blockIdx.x == 0 && threadIdx.x < n % 4) sum += x[4 * quads + threadIdx.x];

    // Shuffles add within a warp, and the first warp then adds the warps' sums: one barrier in all.
    __shared__ float parts[THREADS / 32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    sum = warp_sum(sum);
    if (lane == 0) parts[warp] = sum;
    __syncthreads();
    if (warp == 0) {
        sum = warp_sum(lane < THREADS / 32 ? parts[lane] : 0.0f);
        if (lane == 0) atomicAdd(total, sum);
    }
}
