// CUB's device-wide scan, from a host launcher.
//
// This file has host code, so nvcc builds it, and `launch` is called with the task's parameters. CUB
// queues two kernels: one resets the tiles' states in scratch memory, and the other scans in one pass
// with decoupled look-back. Both are timed, and the allocation is not.

#include <cub/device/device_scan.cuh>

void launch(const int* x, int* y, int n, cudaStream_t stream) {
    // Given no scratch memory, CUB only says how much it needs.
    size_t bytes = 0;
    cub::DeviceScan::InclusiveSum(nullptr, bytes, x, y, n, stream);

    // The stream's pool hands the same memory out again in the next call, with no wait for the GPU.
    void* scratch = nullptr;
    cudaMallocAsync(&scratch, bytes, stream);
    cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, n, stream);
    cudaFreeAsync(scratch, stream);
}
