// mistake: The float4 path checks that cols is a multiple of 4, but padding can still misalign the rows.
// stopped by: audit: holdout
// author: blind

constexpr int THREADS = 128;

// @launch strided_transpose<<<ceil_div(batch * rows * ceil_div(cols, 4), THREADS), THREADS>>>(x, y, batch,
//     rows, cols, pad)

// Each thread moves four columns of one row. Neighbouring threads take neighbouring rows, so that the
// writes are coalesced.
__global__ void strided_transpose(const float* __restrict__ x, float* __restrict__ y, int batch, int rows,
                                  int cols, int pad) {
  size_t index = (size_t)blockIdx.x * THREADS + threadIdx.x;
  int quads = (cols + 3) / 4;
  size_t matrix = index / rows / quads;
  if (matrix >= batch) return;
  int row = index % rows, col = index / rows % quads * 4;
  const float* in = x + (matrix * rows + row) * (cols + pad) + col;
  float* out = y + (matrix * cols + col) * rows + row;
  size_t step = rows;
  if (cols % 4 == 0) {
    float4 v = *reinterpret_cast<const float4*>(in);
    out[0] = v.x;
    out[step] = v.y;
    out[2 * step] = v.z;
    out[3 * step] = v.w;
  } else {
    for (int i = 0; i < min(4, cols - col); ++i) out[i * step] = in[i];
  }
}
