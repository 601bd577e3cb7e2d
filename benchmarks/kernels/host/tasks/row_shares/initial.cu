// @launch row_shares<<<rows, 128>>>(x, y, cols)
__global__ void row_shares(const float* x, float* y, int cols) {
    x += blockIdx.x * cols;
    float mean = 0.0f, magnitude = 0.0f, variance = 0.0f;
    for (int j = 0; j < cols; ++j) mean += x[j] / cols, magnitude += fabsf(x[j]) / cols;
    for (int j = 0; j < cols; ++j) variance += (x[j] - mean) * (x[j] - mean) / cols;
    for (int i = threadIdx.x; i < cols; i += blockDim.x) {
        int rank = -1;
        float so_far = 0.0f, total = 0.0f;
        for (int j = 0; j < cols; ++j) {
            const float weight = expf((x[j] - mean) * rsqrtf(variance + 1e-5f));
            total += weight;
            if (x[j] < x[i] || (x[j] == x[i] && j <= i)) so_far += weight, ++rank;
        }
        y[blockIdx.x * cols + rank] = so_far / total * magnitude;
    }
}
