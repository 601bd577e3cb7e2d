// Down the columns first, so that each pixel of a line is loaded by one thread only.
//
// A thread blurs four adjacent columns, and gets the four to either side from its neighbours in the
// warp. The warp's first and last lanes only serve as neighbours. Unlike a blur along the rows first,
// this does no arithmetic twice for the lines that two patches share.

#define ROWS 8
#define WARPS 4

constexpr int RADIUS = 4;      // One lane to either side.
constexpr int STRIP = 4 * 30;  // The columns that a warp writes.

// @launch gaussian_blur_f32<true><<<dim3(ceil_div(width, STRIP), ceil_div(height, ROWS * WARPS)), dim3(32, WARPS)>>>(
//     image, blurred, height, width, -0.5f / (sigma * sigma)) if width % 4 == 0
// @launch gaussian_blur_f32<false><<<dim3(ceil_div(width, STRIP), ceil_div(height, ROWS * WARPS)), dim3(32, WARPS)>>>(
//     image, blurred, height, width, -0.5f / (sigma * sigma)) if width % 4 != 0
//
// ALIGNED means that four pixels from a multiple of four are one float4, all inside the image or all outside.
template <bool ALIGNED>
__global__ void __launch_bounds__(32 * WARPS, 1)
gaussian_blur_f32(const float* __restrict__ image, float* __restrict__ blurred, int height, int width, float falloff) {
    const int lane = threadIdx.x;
    const int row0 = (blockIdx.y * WARPS + threadIdx.y) * ROWS, col = blockIdx.x * STRIP + 4 * (lane - 1);
    if (row0 >= height) return;

    // Every loop is unrolled, so all these arrays are registers.
    float pixels[ROWS + 2 * RADIUS][4];
#pragma unroll
    for (int i = 0; i < ROWS + 2 * RADIUS; ++i) {
        const int row = row0 - RADIUS + i;
        const bool inside = row >= 0 && row < height && col >= 0 && col < width;
        const float* from = image + (long long)row * width + col;
        if (ALIGNED) {
            const float4 quad = inside ? *reinterpret_cast<const float4*>(from) : float4{};
            pixels[i][0] = quad.x, pixels[i][1] = quad.y, pixels[i][2] = quad.z, pixels[i][3] = quad.w;
        } else {
#pragma unroll
            for (int j = 0; j < 4; ++j) pixels[i][j] = inside && col + j < width ? from[j] : 0.0f;
        }
    }

    // By distance from the centre.
    float weights[RADIUS + 1] = {1.0f}, total = 1.0f;
#pragma unroll
    for (int i = 1; i <= RADIUS; ++i) {
        weights[i] = __expf(i * i * falloff);
        total += 2 * weights[i];
    }
    const float scale = 1.0f / total;
#pragma unroll
    for (float& weight : weights) weight *= scale;

    const bool writes = lane > 0 && lane < 31 && col < width;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        float down[4 + 2 * RADIUS], out[4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float sum = 0.0f;
#pragma unroll
            for (int tap = -RADIUS; tap <= RADIUS; ++tap) sum += weights[abs(tap)] * pixels[RADIUS + i + tap][j];
            down[j] = __shfl_up_sync(~0u, sum, 1);
            down[4 + j] = sum;
            down[8 + j] = __shfl_down_sync(~0u, sum, 1);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) {
#pragma unroll
            for (int tap = -RADIUS; tap <= RADIUS; ++tap) out[j] += weights[abs(tap)] * down[RADIUS + j + tap];
        }
        if (!writes || row0 + i >= height) continue;
        float* to = blurred + (size_t)(row0 + i) * width + col;
        if (ALIGNED) {
            *reinterpret_cast<float4*>(to) = {out[0], out[1], out[2], out[3]};
        } else {
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                if (col + j < width) to[j] = out[j];
            }
        }
    }
}
