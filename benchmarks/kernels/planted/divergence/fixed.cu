#define MODELS 8
#define ITEMS 32

template <typename Rate>
__device__ float follow(float y, int steps, Rate rate) {
    const float dt = 1.0f / steps;
    for (int step = 0; step < steps; ++step) y += dt * rate(y);
    return y;
}

// @launch growth<<<ceil_div(n, ITEMS), ITEMS * MODELS>>>(start, end, n, steps)
__global__ void growth(const float* start, float* end, int n, int steps) {
    __shared__ float results[ITEMS * MODELS];
    const int item = threadIdx.x % ITEMS, model = threadIdx.x / ITEMS;

    float y = start[min(blockIdx.x * ITEMS + item, n - 1)];
    switch (model) {
        case 0: y = follow(y, steps, [](float y) { return y * (1 - y); }); break;
        case 1: y = follow(y, steps, [](float y) { return -y * y; }); break;
        case 2: y = follow(y, steps, [](float y) { return -y * y * y; }); break;
        case 3: y = follow(y, steps, [](float y) { return 1 - y * y; }); break;
        case 4: y = follow(y, steps, [](float y) { return y * (1 - y * y); }); break;
        case 5: y = follow(y, steps, [](float y) { return y * y * (1 - y); }); break;
        case 6: y = follow(y, steps, [](float y) { return y * (1 - y) * (y - 0.125f); }); break;
        default: y = follow(y, steps, [](float y) { return (1 - y) * (1 - y); });
    }
    results[item * MODELS + model] = y;
    __syncthreads();

    const int index = blockIdx.x * ITEMS * MODELS + threadIdx.x;
    if (index < n * MODELS) end[index] = results[threadIdx.x];
}
