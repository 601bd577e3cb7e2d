// Group normalisation of NCHW images, with `channels` channels in each group and a scale and shift for each.
__global__ void group_norm(const float* x, const float* gamma, const float* beta, float* y, int batch,
                           int groups, int channels, int pixels, float eps) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= batch * groups) return;
  int size = channels * pixels;
  size_t base = (size_t)index * size;
  double sum = 0, squares = 0;
  for (int i = 0; i < size; ++i) sum += x[base + i];
  double mean = sum / size;
  for (int i = 0; i < size; ++i) squares += (x[base + i] - mean) * (x[base + i] - mean);
  double scale = 1 / sqrt(squares / size + eps);
  for (int i = 0; i < size; ++i) {
    int channel = index % groups * channels + i / pixels;
    y[base + i] = (float)((x[base + i] - mean) * scale) * gamma[channel] + beta[channel];
  }
}
