// Kernels that do one thing as fast as a GPU can. ceilings.py picks one by `probe`, and knows how much each does.
#define THREADS 256
#define CHAINS 16

// @workspace from bytes
// @workspace to bytes
// @launch copy<<<bytes / 16 / THREADS, THREADS>>>(from, to) if probe == 0
// @launch multiply_add<float><<<4 * sm_count, THREADS>>>(to, steps) if probe == 1
// @launch multiply_add<double><<<4 * sm_count, THREADS>>>(to, steps) if probe == 2
// @launch tensor_cores<<<4 * sm_count, THREADS>>>(to, steps) if probe == 3

__global__ void copy(const uint4* from, uint4* to) {
    const size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    to[i] = from[i];
}

// Each thread does 2 * CHAINS operations a step.
template <class T>
__global__ void multiply_add(T* sink, int steps) {
    T chain[CHAINS];
    for (int c = 0; c < CHAINS; ++c) chain[c] = threadIdx.x + c;
    const T factor = T(1) / steps, term = blockIdx.x;
#pragma unroll 16
    for (int step = 0; step < steps; ++step)
        for (int c = 0; c < CHAINS; ++c) chain[c] = chain[c] * factor + term;
    T sum = 0;
    for (int c = 0; c < CHAINS; ++c) sum += chain[c];
    if (sum < 0) *sink = sum;  // Never true; it keeps the work alive.
}

#define FOUR(d) "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3])

// Each warp multiplies 16x16 by 16x64 halves a step.
__global__ void tensor_cores(float* sink, int steps) {
    float d[32] = {};
    const unsigned a = 0x3C003C00;  // Two ones.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    __shared__ __align__(128) unsigned b[16 * 64 / 2];
    b[threadIdx.x] = b[THREADS + threadIdx.x] = a;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    // The tile's address and its two strides, all in units of 16 bytes.
    const unsigned long long tile = (__cvta_generic_to_shared(b) & 0x3FFFF) >> 4 | 8ull << 16 | 16ull << 32;
#pragma unroll 1  // Unrolled, the file takes four times as long to compile, and a task's first brief waits for it.
    for (int step = 0; step < steps; step += 32) {
        for (int i = 0; i < 32; i += 4) asm volatile("" : FOUR(d + i));
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int i = 0; i < 32; ++i)
            asm volatile(
                "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,"
                "%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%32,%32,%32}, %33, "
                "1, 1, 1, 0;"
                : FOUR(d), FOUR(d + 4), FOUR(d + 8), FOUR(d + 12), FOUR(d + 16), FOUR(d + 20), FOUR(d + 24),
                  FOUR(d + 28)
                : "r"(a), "l"(tile));
        asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
        for (int i = 0; i < 32; i += 4) asm volatile("" : FOUR(d + i));
    }
#else
    for (int i = 0; i < 32; ++i) d[i] = i;  // Equal accumulators could be merged.
#pragma unroll 4
    for (int step = 0; step < steps; ++step)
        for (int i = 0; i < 32; i += 4)
#if __CUDA_ARCH__ >= 800
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, "
                         "{%0,%1,%2,%3};" : FOUR(d + i) : "r"(a));
#else
            for (int half = 0; half < 2; ++half)
                asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, "
                             "{%0,%1,%2,%3};" : FOUR(d + i) : "r"(a));
#endif
#endif
    float sum = 0;
    for (int i = 0; i < 32; ++i) sum += d[i];
    if (sum < 0) *sink = sum;
}
