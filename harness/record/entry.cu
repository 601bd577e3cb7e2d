// The unit that is compiled for a `cuda` candidate: its main file, and a C function that calls its entry point.
// KERNEL_MCP_ENTRY is that entry point's name, and KERNEL_MCP_ARGUMENTS its arguments, taken from `slots`.

#include <cuda_runtime.h>

#include "candidate.cu"

#include <cstdio>
#include <cstring>
#include <exception>
#include <new>
#include <type_traits>

#include "kernel_mcp_entry.h"

namespace kernel_mcp {

struct Slot {
    unsigned long long bits;
    double real;
};

template <class T>
constexpr bool is_struct = std::is_class_v<T> || std::is_union_v<T>;

// A struct or a vector. It converts to any struct of its size, whatever the candidate calls that.
template <int Size>
struct Struct {
    unsigned char bytes[Size];

    template <class Member>
    Struct with(int offset, Member value) const {
        Struct filled = *this;
        std::memcpy(filled.bytes + offset, &value, sizeof value);
        return filled;
    }

    template <class To, class = std::enable_if_t<is_struct<To> && sizeof(To) == Size>>
    operator To() const {
        alignas(To) unsigned char aligned[Size];
        std::memcpy(aligned, bytes, Size);
        return *std::launder(reinterpret_cast<To*>(aligned));
    }
};

template <class Element, class To>
constexpr bool is_alike = std::is_same_v<To, Element> ||
                          (std::is_integral_v<To> && std::is_integral_v<Element> && sizeof(To) == sizeof(Element));

template <int Size, class To>
constexpr bool is_alike<Struct<Size>, To> = is_struct<To> && sizeof(To) == Size;

// A buffer. It converts to a pointer to void, or to any type that has its elements' size and is an integer or a struct
// if they are, since `long` and `long long`, or `char` and `int8_t`, are spellings of one element type.
template <class Element>
struct Pointer {
    unsigned long long address;

    template <class To, class = std::enable_if_t<sizeof(To) != 0>,
              class = std::enable_if_t<is_alike<Element, std::remove_cv_t<To>>>>
    operator To*() const {
        return reinterpret_cast<To*>(address);
    }

    operator void*() const { return reinterpret_cast<void*>(address); }
};

template <class... Arguments>
auto call_entry(int, cudaStream_t stream, Arguments... arguments)
    -> decltype(void(KERNEL_MCP_ENTRY(arguments..., stream))) {
    KERNEL_MCP_ENTRY(arguments..., stream);
}

template <class... Arguments>
void call_entry(long, cudaStream_t, Arguments... arguments) {
    KERNEL_MCP_ENTRY(arguments...);
}

}  // namespace kernel_mcp

// Returns null, or else what went wrong.
extern "C" __attribute__((visibility("default"))) const char* kernel_mcp_call(const kernel_mcp::Slot* slots) {
    static char problem[1024];
    try {
        kernel_mcp::call_entry(0, cudaStream_t{}, KERNEL_MCP_ARGUMENTS);
    } catch (const std::exception& error) {
        std::snprintf(problem, sizeof problem, "The host code threw an exception: %s", error.what());
        return problem;
    }
    const cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) return nullptr;
    std::snprintf(problem, sizeof problem, "A launch or a CUDA call of the host code failed with %s (%s).",
                  cudaGetErrorName(error), cudaGetErrorString(error));
    return problem;
}
