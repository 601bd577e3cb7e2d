// The unit that is compiled for a `cuda` candidate: its main file, and a C function that calls its entry point.
// KERNEL_MCP_ENTRY is that entry point's name, and KERNEL_MCP_ARGUMENTS its arguments, taken from `slots`.

#include <cuda_runtime.h>

#include "candidate.cu"

#include <cstdio>
#include <exception>
#include <type_traits>

#include "kernel_mcp_entry.h"

namespace kernel_mcp {

struct Slot {
    unsigned long long bits;
    double real;
};

// A buffer. It converts to a pointer to void, or to any type that has its elements' size and is an integer if
// they are, since `long` and `long long`, or `char` and `int8_t`, are spellings of one element type.
template <class Element>
struct Pointer {
    unsigned long long address;

    template <class To, class = std::enable_if_t<std::is_same_v<std::remove_cv_t<To>, Element> ||
                                                 (std::is_integral_v<To> && std::is_integral_v<Element> &&
                                                  sizeof(To) == sizeof(Element))>>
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
