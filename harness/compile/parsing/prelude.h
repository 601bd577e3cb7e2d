// What nvcc and NVRTC give every file, as far as clang needs it to read declarations.

#ifdef __CUDACC_RTC__
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#define NULL 0
#include <vector_types.h>
#include <driver_types.h>
#include <kernel_mcp/prelude.cuh>
// NVRTC has these headers built in, and code asks for them by their guards.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DEVICE_FUNCTIONS_H__
#define __MATH_FUNCTIONS_H__
// NVRTC names no host compiler or platform, and an `#if` must choose here as it will there.
#undef __GNUC__
#undef __GNUG__
#undef __GXX_EXPERIMENTAL_CXX0X__
#undef __clang__
#undef __linux__
#undef __unix__
#undef __x86_64__
#undef __SSE2__
#else
#define __NVCC__ 1
#include <stddef.h>
#include <stdint.h>
#include <cuda_runtime.h>
#endif

#define __tile_global__ __attribute__((global))
#define __tile__ __attribute__((device))
#undef __noinline__
#undef __managed__
#define __managed__ __attribute__((device))

extern const __attribute__((device)) uint3 threadIdx, blockIdx;
extern const __attribute__((device)) dim3 blockDim, gridDim;
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, void* = 0);

// `__kernel_mcp_number<__kernel_mcp_whole(X)>` is a type whose name spells an integer constant's value.
template <long long> struct __kernel_mcp_number;
template <class T> requires(!__is_floating_point(T)) constexpr long long __kernel_mcp_whole(T value) {
    return (long long)value;
}
