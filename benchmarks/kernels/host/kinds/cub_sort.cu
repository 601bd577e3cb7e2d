// task: sort
// unusual: Calls CUB's radix sort, with scratch memory that it keeps between calls.

#include <cub/device/device_radix_sort.cuh>

extern "C" void launch(const float* x, float* y, int n, cudaStream_t stream) {
    static void* scratch = nullptr;
    static size_t capacity = 0;
    size_t needed = 0;
    cub::DeviceRadixSort::SortKeys(nullptr, needed, x, y, n, 0, 32, stream);
    if (needed > capacity) {
        cudaFree(scratch);
        cudaMalloc(&scratch, capacity = needed);
    }
    cub::DeviceRadixSort::SortKeys(scratch, needed, x, y, n, 0, 32, stream);
}
