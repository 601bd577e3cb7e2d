// CUB's device-wide calls. Their results on a known sequence give the terms of y = 2x + 1.
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

enum Mode { reduce, scan };

constexpr int COUNT = 20000;

__global__ void ones(int* cells) { cells[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

__global__ void affine(const float* x, float* y, const int* total) {
    y[threadIdx.x] = 2 * x[threadIdx.x] + (*total == COUNT);
}

void launch(const float* x, float* y, int n, int mode) {
    int *cells, *sums;
    void* scratch = nullptr;
    size_t bytes = 0;
    cudaMalloc(&cells, COUNT * sizeof(int));
    cudaMalloc(&sums, COUNT * sizeof(int));
    ones<<<COUNT / 200, 200>>>(cells);
    for (int pass = 0; pass < 2; ++pass) {
        if (mode == reduce) cub::DeviceReduce::Sum(scratch, bytes, cells, sums + COUNT - 1, COUNT);
        if (mode == scan) cub::DeviceScan::InclusiveSum(scratch, bytes, cells, sums, COUNT);
        if (pass == 0) cudaMalloc(&scratch, bytes);
    }
    affine<<<1, n>>>(x, y, sums + COUNT - 1);
    for (void* each : {(void*)cells, (void*)sums, scratch}) cudaFree(each);
}
