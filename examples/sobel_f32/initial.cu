// One thread for each pixel, which reads its eight neighbours through the cache.

#define BLOCK_X 32
#define BLOCK_Y 8

// @launch sobel_f32<<<dim3(ceil_div(width, BLOCK_X), ceil_div(height, BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(image, edges, height, width)
extern "C" __global__ void sobel_f32(const float* image, float* edges, int height, int width) {
    const int row = blockIdx.y * BLOCK_Y + threadIdx.y;
    const int col = blockIdx.x * BLOCK_X + threadIdx.x;
    if (row >= height || col >= width) return;

    auto at = [&](int dy, int dx) {
        const int r = row + dy, c = col + dx;
        return r >= 0 && r < height && c >= 0 && c < width ? image[(size_t)r * width + c] : 0.0f;
    };
    const float gx = (at(-1, 1) + 2 * at(0, 1) + at(1, 1)) - (at(-1, -1) + 2 * at(0, -1) + at(1, -1));
    const float gy = (at(1, -1) + 2 * at(1, 0) + at(1, 1)) - (at(-1, -1) + 2 * at(-1, 0) + at(-1, 1));
    edges[(size_t)row * width + col] = sqrtf(gx * gx + gy * gy);
}
