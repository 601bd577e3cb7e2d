// In place of PyTorch's headers: the types and helpers that kernels and plain launchers take from them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define C10_HOST __host__
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(condition) ((condition) ? (void)0 : __trap())
#define CUDA_KERNEL_LOOP(i, n) \
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

// Arithmetic is done in float. Its result is narrow again, unless one side is a float or a double.
#define NARROW_PAIR(sign, Result, Other, Wide)                                                           \
    friend __host__ __device__ Result operator sign(Narrow a, Other b) { return (float)a sign (Wide)b; } \
    friend __host__ __device__ Result operator sign(Other a, Narrow b) { return (Wide)a sign (float)b; }
#define NARROW_OPERATOR(sign, Same, WithFloat, WithDouble, Whole)                                        \
    friend __host__ __device__ Same operator sign(Narrow a, Narrow b) { return (float)a sign (float)b; } \
    NARROW_PAIR(sign, WithFloat, float, float)                                                           \
    NARROW_PAIR(sign, WithDouble, double, double)                                                        \
    NARROW_PAIR(sign, Same, int, Whole)                                                                  \
    NARROW_PAIR(sign, Same, int64_t, Whole)
#define NARROW_ARITHMETIC(sign, assign)                  \
    NARROW_OPERATOR(sign, Narrow, float, double, Narrow) \
    __host__ __device__ Narrow& operator assign(Narrow b) { return *this = *this sign b; }
#define NARROW_COMPARISON(sign) NARROW_OPERATOR(sign, bool, bool, bool, float)

namespace c10 {

template <class Raw> struct Narrow {
    Raw raw;
    Narrow() = default;
    __host__ __device__ Narrow(float value) : raw(value) {}
    __host__ __device__ Narrow(Raw value) : raw(value) {}
    __host__ __device__ operator float() const { return raw; }
    __host__ __device__ operator Raw() const { return raw; }
    __host__ __device__ Narrow operator-() const { return -(float)raw; }
    NARROW_ARITHMETIC(+, +=) NARROW_ARITHMETIC(-, -=) NARROW_ARITHMETIC(*, *=) NARROW_ARITHMETIC(/, /=)
    NARROW_COMPARISON(<) NARROW_COMPARISON(>) NARROW_COMPARISON(<=) NARROW_COMPARISON(>=)
    NARROW_COMPARISON(==) NARROW_COMPARISON(!=)
};
using Half = Narrow<__half>;
using BFloat16 = Narrow<__nv_bfloat16>;

template <class T> struct Widened { using math = T; using sum = int64_t; };
template <> struct Widened<bool> { using math = bool; using sum = bool; };
template <> struct Widened<float> { using math = float; using sum = float; };
template <> struct Widened<double> { using math = double; using sum = double; };
template <> struct Widened<__half> : Widened<float> {};
template <class Raw> struct Widened<Narrow<Raw>> : Widened<float> {};

}  // namespace c10

#ifdef __CUDACC_RTC__
// So that a launch rule passes a buffer of the raw type.
namespace __kernel_mcp {
template <class Raw> struct element<c10::Narrow<Raw>> : element<Raw> {};
}
#endif

namespace at {

using namespace c10;
template <class T> using opmath_type = typename Widened<T>::math;
template <class T, bool OnGpu> using acc_type = typename Widened<T>::sum;
template <class T> __host__ __device__ T ceil_div(T a, T b) { return (a + b - 1) / b; }

template <class T> struct DefaultPtrTraits { using PtrType = T*; };
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };

template <class T, int Rank, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
    typename Traits<T>::PtrType first;
    const Index *sizes, *strides;
    __host__ __device__ T* data() const { return first; }
    __host__ __device__ Index size(Index axis) const { return sizes[axis]; }
    __host__ __device__ Index stride(Index axis) const { return strides[axis]; }
    __host__ __device__ decltype(auto) operator[](Index i) const {
        if constexpr (Rank == 1) return first[i * strides[0]];
        else return TensorAccessor<T, Rank - 1, Traits, Index>{first + i * strides[0], sizes + 1, strides + 1};
    }
};

template <class T, int Rank, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
    typename Traits<T>::PtrType first;
    Index sizes[Rank], strides[Rank];
    // For a contiguous tensor.
    template <class... Sizes>
    __host__ __device__ GenericPackedTensorAccessor(const void* data, Sizes... each)
        : first((T*)data), sizes{(Index)each...} {
        for (int i = Rank - 1; i >= 0; --i) strides[i] = i == Rank - 1 ? 1 : strides[i + 1] * sizes[i + 1];
    }
    __host__ __device__ T* data() const { return first; }
    __host__ __device__ Index size(Index axis) const { return sizes[axis]; }
    __host__ __device__ Index stride(Index axis) const { return strides[axis]; }
    __host__ __device__ decltype(auto) operator[](Index i) const {
        return TensorAccessor<T, Rank, Traits, Index>{first, sizes, strides}[i];
    }
};
template <class T, int Rank, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, Rank, Traits, Index>;
template <class T, int Rank, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, Rank, Traits, int32_t>;
template <class T, int Rank, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, Rank, Traits, int64_t>;

namespace cuda {
template <class T> __host__ __device__ T ATenCeilDiv(T a, T b) { return (a + b - 1) / b; }
}

}  // namespace at

namespace torch {
using namespace at;
}

template <class T> __host__ __device__ T THCCeilDiv(T a, T b) { return (a + b - 1) / b; }

template <class Raw> __device__ c10::Narrow<Raw> __ldg(const c10::Narrow<Raw>* from) { return __ldg(&from->raw); }
template <class Raw, class T> __device__ c10::Narrow<Raw> atomicAdd(c10::Narrow<Raw>* to, T value) {
    return atomicAdd(&to->raw, c10::Narrow<Raw>(value).raw);
}
template <class T, class U> __device__ T gpuAtomicAdd(T* to, U value) { return atomicAdd(to, (T)value); }
template <class U> __device__ int64_t gpuAtomicAdd(int64_t* to, U value) {
    return atomicAdd((unsigned long long*)to, (unsigned long long)(int64_t)value);
}
template <class T, class U> __device__ void gpuAtomicAddNoReturn(T* to, U value) { gpuAtomicAdd(to, value); }

template <class T> __device__ T WARP_SHFL(T value, int lane, int width = 32, unsigned mask = ~0u) {
    return __shfl_sync(mask, (at::opmath_type<T>)value, lane, width);
}
template <class T> __device__ T WARP_SHFL_XOR(T value, int lanes, int width = 32, unsigned mask = ~0u) {
    return __shfl_xor_sync(mask, (at::opmath_type<T>)value, lanes, width);
}
template <class T> __device__ T WARP_SHFL_UP(T value, unsigned by, int width = 32, unsigned mask = ~0u) {
    return __shfl_up_sync(mask, (at::opmath_type<T>)value, by, width);
}
template <class T> __device__ T WARP_SHFL_DOWN(T value, unsigned by, int width = 32, unsigned mask = ~0u) {
    return __shfl_down_sync(mask, (at::opmath_type<T>)value, by, width);
}
__device__ inline unsigned WARP_BALLOT(int vote, unsigned mask = ~0u) { return __ballot_sync(mask, vote); }

#ifndef __CUDACC_RTC__
#include <cstdio>
#include <cstdlib>

#define TORCH_CHECK(condition, ...) \
    ((condition) ? (void)0 : (std::fputs("A check failed: " #condition "\n", stderr), std::abort()))
#define TORCH_INTERNAL_ASSERT(...) TORCH_CHECK(__VA_ARGS__)
#define AT_ASSERT(...) TORCH_CHECK(__VA_ARGS__)
#define AT_ASSERTM(...) TORCH_CHECK(__VA_ARGS__)
#define AT_ERROR(...) (std::fputs(#__VA_ARGS__ "\n", stderr), std::abort())
#define C10_CUDA_CHECK(...) TORCH_CHECK((__VA_ARGS__) == cudaSuccess)
#define AT_CUDA_CHECK(...) C10_CUDA_CHECK(__VA_ARGS__)
#define THCudaCheck(...) C10_CUDA_CHECK(__VA_ARGS__)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0  // The entry's caller checks.

namespace c10 {
namespace cuda {
// An entry runs on the default stream.
struct CUDAStream {
    operator cudaStream_t() const { return {}; }
    cudaStream_t stream() const { return {}; }
};
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
}
}

namespace at {
namespace cuda {
using namespace c10::cuda;
inline int warp_size() { return 32; }
inline cudaDeviceProp* getCurrentDeviceProperties() {
    static cudaDeviceProp known = [] {
        cudaDeviceProp asked;
        int device = 0;
        cudaGetDevice(&device);
        cudaGetDeviceProperties(&asked, device);
        return asked;
    }();
    return &known;
}
}
}
#endif
