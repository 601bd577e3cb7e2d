// task: vector_add
// unusual: Launches one kernel on buffers cast to float4 when the size allows, and another when it does not.

#define THREADS 256

// @launch add_quads<<<ceil_div(n / 4, THREADS), THREADS>>>((const float4*)a, (const float4*)b, (float4*)c, n / 4) if n % 4 == 0
// @launch add_singles<<<ceil_div(n, THREADS), THREADS>>>(a, b, c, n) if n % 4 != 0
__global__ void add_quads(const float4* a, const float4* b, float4* c, int quads) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= quads) return;
    const float4 p = a[i], q = b[i];
    c[i] = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
}

__global__ void add_singles(const float* a, const float* b, float* c, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
