// @launch conv2d<<<dim3(ceil_div(side * side, 128), channels, batch), 128>>>(x, w, y, channels, side)
__global__ void conv2d(const float* x, const float* w, float* y, int channels, int side) {
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x, out = blockIdx.y, image = blockIdx.z;
    if (pixel >= side * side) return;
    float sum = 0.0f;
    for (int in = 0; in < channels; ++in)
        for (int tap = 0; tap < 9; ++tap) {
            const int row = pixel / side + tap / 3 - 1, col = pixel % side + tap % 3 - 1;
            if (row < 0 || row >= side || col < 0 || col >= side) continue;
            sum += x[((image * channels + in) * side + row) * side + col] * w[(out * channels + in) * 9 + tap];
        }
    y[(image * channels + out) * side * side + pixel] = sum;
}
