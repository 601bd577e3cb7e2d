// A patch of pixels for each thread.
//
// Neighbouring windows overlap, so a thread that makes ROWS x 4 outputs needs only (ROWS + 2) x 6
// pixels. It loads them all before it computes, four at a time where it can. The rim of a patch is the
// inside of another, so the caches serve it and no shared memory is needed.

#define ROWS 4
#define BLOCK_X 128
#define BLOCK_Y 4

// The exact square root takes a branch and a refinement; the approximate one is within the tolerance.
// @options --prec-sqrt=false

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

// @launch sobel_f32<true><<<dim3(ceil_div(width, 4 * BLOCK_X), ceil_div(height, ROWS * BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(
//     image, edges, height, width) if width % 4 == 0
// @launch sobel_f32<false><<<dim3(ceil_div(width, 4 * BLOCK_X), ceil_div(height, ROWS * BLOCK_Y)), dim3(BLOCK_X, BLOCK_Y)>>>(
//     image, edges, height, width) if width % 4 != 0
template <bool ALIGNED>
__global__ void __launch_bounds__(BLOCK_X * BLOCK_Y)
sobel_f32(const float* __restrict__ image, float* __restrict__ edges, int height, int width) {
    const int row0 = (blockIdx.y * BLOCK_Y + threadIdx.y) * ROWS;
    const int col = (blockIdx.x * BLOCK_X + threadIdx.x) * 4;
    if (row0 >= height || col >= width) return;

    float patch[ROWS + 2][6];
#pragma unroll
    for (int i = 0; i < ROWS + 2; ++i) {
        const int row = row0 + i - 1;
        const bool inside = row >= 0 && row < height;
        const float* line = image + (long long)row * width;
        load_quad<ALIGNED>(&patch[i][1], line, inside, col, width);
        patch[i][0] = inside && col > 0 ? line[col - 1] : 0.0f;
        patch[i][5] = inside && col + 4 < width ? line[col + 4] : 0.0f;
    }

#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        // Both filters are separable, and adjacent outputs share the steps down each column.
        float smooth[6], slope[6], result[4];
#pragma unroll
        for (int j = 0; j < 6; ++j) {
            smooth[j] = patch[i][j] + 2 * patch[i + 1][j] + patch[i + 2][j];
            slope[j] = patch[i + 2][j] - patch[i][j];
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float gx = smooth[j + 2] - smooth[j], gy = slope[j] + 2 * slope[j + 1] + slope[j + 2];
            result[j] = sqrtf(gx * gx + gy * gy);
        }
        if (row0 + i < height) store_quad<ALIGNED>(result, edges + (size_t)(row0 + i) * width, col, width);
    }
}
