// @launch upconv3d<<<dim3(ceil_div((2 * side - 1) * (2 * side - 1), 128), 2 * side - 1, channels), 128>>>(x, w, y, channels, side)
__global__ void upconv3d(const float* x, const float* w, float* y, int channels, int side) {
    const int wide = 2 * side - 1, pixel = blockIdx.x * blockDim.x + threadIdx.x;
    const int layer = blockIdx.y, out = blockIdx.z;
    if (pixel >= wide * wide) return;
    float sum = 0.0f;
    for (int tap = 0; tap < 27; ++tap) {
        // Twice the input's coordinates. They run from -1 to `wide`, and both of those are odd.
        const int d = layer + 1 - tap / 9, r = pixel / wide + 1 - tap / 3 % 3, c = pixel % wide + 1 - tap % 3;
        if ((d | r | c) & 1) continue;
        for (int in = 0; in < channels; ++in)
            sum += x[((in * side + d / 2) * side + r / 2) * side + c / 2] * w[(in * channels + out) * 27 + tap];
    }
    y[(out * wide + layer) * wide * wide + pixel] = sum;
}
