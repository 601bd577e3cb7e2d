// The filter is separable, so one launch blurs along the rows and a second down the columns, each with
// one thread for each pixel.

#define RADIUS 4
#define BLOCK_X 32
#define BLOCK_Y 8

// @workspace across height * width * sizeof(float)
// @launch blur<<<dim3(ceil_div(width, BLOCK_X), ceil_div(height, BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(image, across, height, width, sigma, 0, 1)
// @launch blur<<<dim3(ceil_div(width, BLOCK_X), ceil_div(height, BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(across, blurred, height, width, sigma, 1, 0)
__global__ void blur(const float* from, float* to, int height, int width, float sigma, int dy, int dx) {
    __shared__ float weights[RADIUS + 1];
    if (threadIdx.y == 0 && threadIdx.x <= RADIUS) {
        const float distance = threadIdx.x / sigma;
        weights[threadIdx.x] = expf(-0.5f * distance * distance);
    }
    __syncthreads();

    const int row = blockIdx.y * BLOCK_Y + threadIdx.y;
    const int col = blockIdx.x * BLOCK_X + threadIdx.x;
    if (row >= height || col >= width) return;
    float sum = 0.0f, total_weight = 0.0f;
    for (int i = -RADIUS; i <= RADIUS; ++i) {
        const int r = row + i * dy, c = col + i * dx;
        if (r >= 0 && r < height && c >= 0 && c < width) sum += weights[abs(i)] * from[(size_t)r * width + c];
        total_weight += weights[abs(i)];
    }
    to[(size_t)row * width + col] = sum / total_weight;
}
