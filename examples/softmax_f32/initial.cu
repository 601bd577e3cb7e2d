// One block for each row, in three passes: the maximum, the sum of the exponentials, and the output.

#define THREADS 256

// @launch softmax_f32<<<rows, THREADS>>>(x, y, rows, cols)
extern "C" __global__ void softmax_f32(const float* x, float* y, int rows, int cols) {
    __shared__ float maxima[THREADS], sums[THREADS];
    const int t = threadIdx.x;
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float top = -INFINITY;
    for (int i = t; i < cols; i += THREADS) top = fmaxf(top, x[i]);
    maxima[t] = top;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) maxima[t] = fmaxf(maxima[t], maxima[t + step]);
        __syncthreads();
    }
    top = maxima[0];

    float sum = 0.0f;
    for (int i = t; i < cols; i += THREADS) sum += expf(x[i] - top);
    sums[t] = sum;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) sums[t] += sums[t + step];
        __syncthreads();
    }
    sum = sums[0];

    for (int i = t; i < cols; i += THREADS) y[i] = expf(x[i] - top) / sum;
}
