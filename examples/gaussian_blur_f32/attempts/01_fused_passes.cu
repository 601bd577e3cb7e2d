// Both passes at once, in registers.
//
// A thread makes ROWS x 4 outputs. It blurs each of the ROWS + 8 lines that they depend on along the
// row, and at once adds the result to the outputs above and below, so the half-blurred image is never
// stored. Taller patches repeat fewer lines of their neighbours, but take more registers.

#define ROWS 8
#define BLOCK_X 64
#define BLOCK_Y 4

constexpr int RADIUS = 4;  // One float4 to either side.

// Four adjacent pixels from a column that is a multiple of four, with zeros outside the image. If the
// width is a multiple of four too, they are 16-byte aligned, and all inside or all outside.
template <bool ALIGNED>
__device__ __forceinline__ void load_quad(float* to, const float* line, bool line_inside, int col, int width) {
    if (ALIGNED) {
        float4 quad = {};
        if (line_inside && col >= 0 && col < width) quad = *reinterpret_cast<const float4*>(line + col);
        to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) to[i] = line_inside && col >= 0 && col + i < width ? line[col + i] : 0.0f;
    }
}

template <bool ALIGNED>
__device__ __forceinline__ void store_quad(const float* from, float* line, int col, int width) {
    if (ALIGNED) {
        *reinterpret_cast<float4*>(line + col) = {from[0], from[1], from[2], from[3]};
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (col + i < width) line[col + i] = from[i];
        }
    }
}

// @launch gaussian_blur_f32<true><<<dim3(ceil_div(width, 4 * BLOCK_X), ceil_div(height, ROWS * BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(
//     image, blurred, height, width, -0.5f / (sigma * sigma)) if width % 4 == 0
// @launch gaussian_blur_f32<false><<<dim3(ceil_div(width, 4 * BLOCK_X), ceil_div(height, ROWS * BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(
//     image, blurred, height, width, -0.5f / (sigma * sigma)) if width % 4 != 0
template <bool ALIGNED>
__global__ void __launch_bounds__(BLOCK_X * BLOCK_Y)
gaussian_blur_f32(const float* __restrict__ image, float* __restrict__ blurred, int height, int width, float falloff) {
    const int row0 = (blockIdx.y * BLOCK_Y + threadIdx.y) * ROWS;
    const int col = (blockIdx.x * BLOCK_X + threadIdx.x) * 4;
    if (row0 >= height || col >= width) return;

    // By distance from the centre. Every loop is unrolled, so all these arrays are registers.
    float weights[RADIUS + 1] = {1.0f}, total = 1.0f;
#pragma unroll
    for (int i = 1; i <= RADIUS; ++i) {
        weights[i] = __expf(i * i * falloff);
        total += 2 * weights[i];
    }
    const float scale = 1.0f / total;
#pragma unroll
    for (float& weight : weights) weight *= scale;

    float sums[ROWS][4] = {};
#pragma unroll
    for (int i = -RADIUS; i < ROWS + RADIUS; ++i) {
        const int row = row0 + i;
        const float* line = image + (long long)row * width;
        float pixels[4 + 2 * RADIUS];
#pragma unroll
        for (int j = 0; j < 4 + 2 * RADIUS; j += 4) {
            load_quad<ALIGNED>(&pixels[j], line, row >= 0 && row < height, col - RADIUS + j, width);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float across = 0.0f;
#pragma unroll
            for (int tap = -RADIUS; tap <= RADIUS; ++tap) across += weights[abs(tap)] * pixels[RADIUS + j + tap];
#pragma unroll
            for (int out = 0; out < ROWS; ++out) {
                if (abs(i - out) <= RADIUS) sums[out][j] += weights[abs(i - out)] * across;
            }
        }
    }

#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (row0 + i < height) store_quad<ALIGNED>(sums[i], blurred + (size_t)(row0 + i) * width, col, width);
    }
}
