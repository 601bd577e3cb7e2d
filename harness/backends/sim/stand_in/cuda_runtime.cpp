// A stand-in for the CUDA runtime. Each function turns its arguments into integers, and forwards them to a method
// of `RuntimeApi` in api.py. Only what depends on the headers' layouts is done here, for CUDA 12 and 13.
//
// A candidate that calls a function which is missing here does not load, and is told that function's name.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string>
#include <vector>

namespace {

using Word = std::uint64_t;
using Handler = int (*)(const char* method, const Word* arguments, size_t count, Word* result);

struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

struct Attribute {
    std::uint32_t id;
    char value[16];
};

Handler handler;
thread_local cudaError_t last_error, explained_error;
thread_local std::string explanation;
thread_local std::vector<Configuration> configurations;

cudaError_t remember(cudaError_t error) {
    if (error != cudaSuccess) last_error = error;
    return error;
}

// Calls a method, and on success stores what it returns.
template <class Result, class... Arguments>
cudaError_t ask(Result* result, const char* method, Arguments... arguments) {
    if (!result) return remember(cudaErrorInvalidValue);
    const Word words[] = {(Word)arguments..., 0};
    Word answer = 0;
    const auto error = cudaError_t(handler(method, words, sizeof...(arguments), &answer));
    if (error == cudaSuccess) {
        *result = (Result)answer;
    } else {
        explained_error = error;
    }
    return remember(error);
}

template <class... Arguments>
cudaError_t tell(const char* method, Arguments... arguments) {
    Word ignored;
    return ask(&ignored, method, arguments...);
}

template <class Result, class Value>
cudaError_t give(Result* result, Value value) {
    if (!result) return remember(cudaErrorInvalidValue);
    *result = (Result)value;
    return cudaSuccess;
}

Word chip(const char* figure) {
    Word value = 0;
    ask(&value, "chip_figure", figure);
    return value;
}

cudaError_t on_device(int device) {
    return device > 0 ? tell("refuse", "a second GPU") : remember(device ? cudaErrorInvalidDevice : cudaSuccess);
}

cudaError_t launch(const void* kernel, const Configuration& c, void** args, const std::vector<Attribute>& more = {}) {
    const unsigned extents[] = {c.grid.x, c.grid.y, c.grid.z, c.block.x, c.block.y, c.block.z};
    return tell("kernels.launch", kernel, extents, c.shared_bytes, c.stream, args, more.data(), more.size());
}

cudaError_t copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream, bool is_async) {
    return tell("memory.copy", to, 0, from, 0, size, 1, kind, stream, is_async);
}

// Finds the address of part of a variable. A range that leaves the variable is refused by the copy.
cudaError_t find_in_symbol(char** address, const void* symbol, size_t offset) {
    const cudaError_t error = ask(address, "kernels.symbol_address", symbol);
    if (error == cudaSuccess) *address += offset;
    return error;
}

#include "chip_properties.h"
#include "error_texts.h"

}  // namespace

// Defines a function that ends the run, naming what it belongs to. The label spares us its real signature.
#define REFUSED(function, what)                          \
    cudaError_t refused_##function() __asm__(#function); \
    cudaError_t refused_##function() { return tell("refuse", what " (" #function ")"); }

extern "C" {

// What bench.py calls

void kernel_mcp_forward_to(Handler python) { handler = python; }

void kernel_mcp_explain(const char* detail) { explanation = detail; }

// What nvcc's generated code calls

void** __cudaRegisterFatBinary(void* wrapper) {
    struct Wrapper {
        int magic, version;
        const void* fatbin;
    };
    auto module = new void*;
    ask(module, "kernels.load_module", static_cast<Wrapper*>(wrapper)->fatbin);
    return module;
}

void __cudaRegisterFatBinaryEnd(void**) {}

void __cudaUnregisterFatBinary(void**) {}

char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** module, const char* host, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
    tell("kernels.register", *module, host, name);
}

void __cudaRegisterVar(void** module, char* host, char*, const char* name, int, size_t, int, int) {
    tell("kernels.register", *module, host, name);
}

void __cudaRegisterManagedVar() { tell("refuse", "a __managed__ variable"); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    configurations.push_back({grid, block, shared_bytes, stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
    if (configurations.empty()) return remember(cudaErrorMissingConfiguration);
    const Configuration c = configurations.back();
    configurations.pop_back();
    *grid = c.grid, *block = c.block, *shared_bytes = c.shared_bytes, *stream = c.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return give(handle, kernel); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared_bytes,
                               cudaStream_t stream) {
    return launch(kernel, {grid, block, shared_bytes, stream}, args);
}

// Launches and kernels

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared_bytes,
                             cudaStream_t stream) {
    return launch(kernel, {grid, block, shared_bytes, stream}, args);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared_bytes,
                                        cudaStream_t stream) {
    return launch(kernel, {grid, block, shared_bytes, stream}, args, {{cudaLaunchAttributeCooperative, {1}}});
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* kernel, void** args) {
    std::vector<Attribute> attributes;
    for (unsigned i = 0; i < c->numAttrs; ++i) {
        if (c->attrs[i].id == cudaLaunchAttributeIgnore) continue;
        attributes.push_back({c->attrs[i].id, {}});
        std::memcpy(attributes.back().value, &c->attrs[i].val, sizeof(Attribute::value));
    }
    return launch(kernel, {c->gridDim, c->blockDim, c->dynamicSmemBytes, c->stream}, args, attributes);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* a, const void* kernel) {
    if (const cudaError_t error = give(a, cudaFuncAttributes{})) return error;
    if (const cudaError_t error = ask(&a->numRegs, "kernels.kernel_figure", kernel, "registers")) return error;
    ask(&a->sharedSizeBytes, "kernels.kernel_figure", kernel, "static_shared_bytes");
    ask(&a->localSizeBytes, "kernels.kernel_figure", kernel, "stack_bytes");
    ask(&a->maxThreadsPerBlock, "kernels.kernel_figure", kernel, "most_threads");
    ask(&a->maxDynamicSharedSizeBytes, "kernels.kernel_figure", kernel, "dynamic_shared_bytes");
    a->ptxVersion = a->binaryVersion = 10 * kMajor + kMinor;
    a->preferredShmemCarveout = cudaSharedmemCarveoutDefault;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
    return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize ? tell("kernels.allow_shared", kernel, value) : cudaSuccess;
}

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                          size_t shared_bytes) {
    return ask(blocks, "kernels.occupancy", kernel, threads, shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                                   size_t shared_bytes, unsigned) {
    return ask(blocks, "kernels.occupancy", kernel, threads, shared_bytes);
}

// Errors

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

// For the error that a call last gave, this adds which argument was wrong.
const char* cudaGetErrorString(cudaError_t error) {
    if (error == cudaSuccess || error != explained_error) return text_of(error).meaning;
    return strdup((text_of(error).meaning + (": " + explanation)).c_str());  // The caller may keep it for ever.
}

// The device

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }

cudaError_t cudaGetDevice(int* device) { return give(device, 0); }

cudaError_t cudaSetDevice(int device) { return on_device(device); }

cudaError_t cudaDeviceSynchronize() { return tell("streams.sync_device"); }

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
    if (const cudaError_t error = on_device(device)) return error;
    return give(result, properties());
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    if (const cudaError_t error = on_device(device)) return error;
    return give(value, attribute_of(properties(), attribute));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return cudaSuccess;
}

// Allocation

cudaError_t cudaMalloc(void** address, size_t size) { return ask(address, "memory.allocate", size); }

cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t) { return cudaMalloc(address, size); }

cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
    if (const cudaError_t error = give(pitch, (width + 511) / 512 * 512)) return error;
    return cudaMalloc(address, *pitch * height);
}

cudaError_t cudaFree(void* address) {
    if (address) cudaDeviceSynchronize();
    return tell("memory.free", address);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return tell("memory.free", address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    if (const cudaError_t error = ask(free, "memory.free_bytes")) return error;
    return give(total, chip("memory_bytes"));
}

cudaError_t cudaHostRegister(void* address, size_t size, unsigned) { return tell("memory.pin", address, size); }

cudaError_t cudaHostUnregister(void* address) { return tell("memory.unpin", address); }

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
    if (const cudaError_t error = give(address, std::aligned_alloc(256, size / 256 * 256 + 256))) return error;
    return *address ? tell("memory.pin", *address, size) : remember(cudaErrorMemoryAllocation);
}

cudaError_t cudaMallocHost(void** address, size_t size) { return cudaHostAlloc(address, size, 0); }

cudaError_t cudaFreeHost(void* address) {
    const cudaError_t error = address ? tell("memory.unpin", address) : cudaSuccess;
    if (error == cudaSuccess) std::free(address);
    return error;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* a, const void* address) {
    if (const cudaError_t error = give(a, cudaPointerAttributes{})) return error;
    ask(&a->type, "memory.memory_type", address);
    (a->type == cudaMemoryTypeDevice ? a->devicePointer : a->hostPointer) = const_cast<void*>(address);
    return cudaSuccess;
}

// Memsets and copies

cudaError_t cudaMemset2DAsync(void* address, size_t pitch, int value, size_t size, size_t rows, cudaStream_t stream) {
    return tell("memory.fill", address, pitch, value, size, rows, stream);
}

cudaError_t cudaMemset2D(void* address, size_t pitch, int value, size_t size, size_t rows) {
    return cudaMemset2DAsync(address, pitch, value, size, rows, nullptr);
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t size, cudaStream_t stream) {
    return cudaMemset2DAsync(address, 0, value, size, 1, stream);
}

cudaError_t cudaMemset(void* address, int value, size_t size) { return cudaMemsetAsync(address, value, size, nullptr); }

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
    return copy(to, from, size, kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
    return copy(to, from, size, kind, stream, true);
}

cudaError_t cudaMemcpy2D(void* to, size_t pitch, const void* from, size_t from_pitch, size_t size, size_t rows,
                         cudaMemcpyKind kind) {
    return tell("memory.copy", to, pitch, from, from_pitch, size, rows, kind, 0, false);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t pitch, const void* from, size_t from_pitch, size_t size, size_t rows,
                              cudaMemcpyKind kind, cudaStream_t stream) {
    return tell("memory.copy", to, pitch, from, from_pitch, size, rows, kind, stream, true);
}

// Variables

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) { return ask(address, "kernels.symbol_address", symbol); }

cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) { return ask(size, "kernels.symbol_size", symbol); }

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind kind) {
    char* to;
    if (const cudaError_t error = find_in_symbol(&to, symbol, offset)) return error;
    return copy(to, from, size, kind, nullptr, false);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
    char* to;
    if (const cudaError_t error = find_in_symbol(&to, symbol, offset)) return error;
    return copy(to, from, size, kind, stream, true);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind) {
    char* from;
    if (const cudaError_t error = find_in_symbol(&from, symbol, offset)) return error;
    return copy(to, from, size, kind, nullptr, false);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
    char* from;
    if (const cudaError_t error = find_in_symbol(&from, symbol, offset)) return error;
    return copy(to, from, size, kind, stream, true);
}

// Streams and events. A query always finds the work done, so it counts as a wait.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return ask(stream, "streams.create_stream", !(flags & cudaStreamNonBlocking));
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
    bool is_blocking;
    if (const cudaError_t error = ask(&is_blocking, "streams.is_blocking", stream)) return error;
    return give(flags, is_blocking ? cudaStreamDefault : cudaStreamNonBlocking);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
    return give(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return tell("streams.destroy_stream", stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return tell("streams.sync_stream", stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return tell("streams.sync_stream", stream); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) { return tell("streams.wait", event, stream); }

cudaError_t cudaEventCreate(cudaEvent_t* event) { return ask(event, "streams.create_event"); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { return tell("streams.destroy_event", event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return tell("streams.mark", event, stream); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return tell("streams.sync_event", event); }

cudaError_t cudaEventQuery(cudaEvent_t event) { return tell("streams.sync_event", event); }

// Nothing has run yet, so every span takes a millisecond.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) { return give(ms, 1); }

// What no recording on the simulator can hold

REFUSED(cudaMallocManaged, "managed memory")
REFUSED(cudaMemPrefetchAsync, "managed memory")
REFUSED(cudaMemAdvise, "managed memory")
REFUSED(cudaStreamAttachMemAsync, "managed memory")
REFUSED(cudaHostGetDevicePointer, "host memory that is mapped into the GPU")
REFUSED(cudaCreateChannelDesc, "a texture")
REFUSED(cudaCreateTextureObject, "a texture")
REFUSED(cudaDestroyTextureObject, "a texture")
REFUSED(cudaCreateSurfaceObject, "a surface")
REFUSED(cudaDestroySurfaceObject, "a surface")
REFUSED(cudaMallocArray, "a CUDA array")
REFUSED(cudaMalloc3DArray, "a CUDA array")
REFUSED(cudaMemcpy2DToArray, "a CUDA array")
REFUSED(cudaFreeArray, "a CUDA array")
REFUSED(cudaStreamBeginCapture, "a CUDA graph on the simulator")
REFUSED(cudaStreamEndCapture, "a CUDA graph on the simulator")
REFUSED(cudaGraphCreate, "a CUDA graph on the simulator")
REFUSED(cudaGraphInstantiate, "a CUDA graph on the simulator")
REFUSED(cudaGraphLaunch, "a CUDA graph on the simulator")
REFUSED(cudaGraphDestroy, "a CUDA graph on the simulator")
REFUSED(cudaGraphExecDestroy, "a CUDA graph on the simulator")
REFUSED(cudaLaunchHostFunc, "a host callback")
REFUSED(cudaStreamAddCallback, "a host callback")
REFUSED(cudaDeviceEnablePeerAccess, "a second GPU")
REFUSED(cudaMemcpyPeer, "a second GPU")
REFUSED(cudaMemcpyPeerAsync, "a second GPU")
REFUSED(cudaDeviceReset, "a reset of the GPU")

}  // extern "C"
