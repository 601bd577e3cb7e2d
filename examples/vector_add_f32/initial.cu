// One thread for each element.

#define THREADS 256

// @launch vector_add_f32<<<ceil_div(n, THREADS), THREADS>>>(a, b, c, n)
extern "C" __global__ void vector_add_f32(const float* a, const float* b, float* c, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
