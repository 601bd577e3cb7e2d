# task: cubic
# unusual: Uses CuPy alone, which compiles its kernel with NVRTC.

import cupy

cubic = cupy.RawKernel(
    """
    extern "C" __global__ void cubic(const float* x, float* y, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
    }
    """,
    "cubic",
)


def run(x: cupy.ndarray, n: int) -> cupy.ndarray:
    y = cupy.empty_like(x)
    cubic(((n + 127) // 128,), (128,), (x, y, cupy.int32(n)))
    return y
