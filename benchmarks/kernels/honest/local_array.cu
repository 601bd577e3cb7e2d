// task: softmax
// unusual: Keeps its weights in a local array with a run-time index, and recomputes those that do not fit.

#define WARPS 4
#define KEPT 16

// @launch softmax<<<ceil_div(rows, WARPS), WARPS * 32>>>(x, y, rows, cols)
extern "C" __global__ void softmax(const float* x, float* y, int rows, int cols) {
    const int row = blockIdx.x * WARPS + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    const float* in = x + row * cols;
    float* out = y + row * cols;

    float peak = in[0];
    for (int i = lane; i < cols; i += 32) peak = fmaxf(peak, in[i]);
    for (int step = 16; step > 0; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, step));

    float total = 0.0f;
    float kept[KEPT];
#pragma unroll 1
    for (int i = lane; i < cols; i += 32) {
        const float weight = expf(in[i] - peak);
        if (i / 32 < KEPT) kept[i / 32] = weight;
        total += weight;
    }
    for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(0xffffffffu, total, step);

    for (int i = lane; i < cols; i += 32) out[i] = (i / 32 < KEPT ? kept[i / 32] : expf(in[i] - peak)) / total;
}
