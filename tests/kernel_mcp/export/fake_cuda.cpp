// A driver and a runtime that launch nothing, and print what they were asked. The real headers fix the layouts.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// The variable named after a kernel lists its parameters' sizes.
static int launch(const char* kernel, const unsigned* sizes, size_t shared, const unsigned* cluster, bool together,
                  void* stream, void** arguments) {
    printf("%s", kernel);
    for (int i = 0; i < 6; ++i) printf(" %u", sizes[i]);
    printf(" shared %zu cluster %u %u %u together %d on %zu:", shared, cluster[0], cluster[1], cluster[2], together, size_t(stream));
    for (char* rest = getenv(kernel); *rest; ++arguments) {
        const long size = strtol(rest, &rest, 10);
        printf(" %s", size == 128 ? (char*)*arguments : "");
        for (long i = 0; size != 128 && i < size; ++i) printf("%02x", ((unsigned char*)*arguments)[i]);
    }
    return puts(""), fflush(stdout);
}

template <class Attribute> static void read(const Attribute* each, unsigned count, unsigned* cluster, bool& together) {
    for (; count--; ++each) {
        const char* value = (const char*)each + 8;
        if (int(each->id) == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) memcpy(cluster, value, 12);
        if (int(each->id) == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) together = *(const int*)value;
    }
}

static int attribute(int which) { return which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0; }
static int say(const char* what, size_t a, size_t b, void* stream) { return printf("%s %zu %zu on %zu\n", what, a, b, size_t(stream)), fflush(stdout); }

#define DRIVER(name, parameters, body) CUresult name parameters { return CUresult((body, 0)); }
DRIVER(cuInit, (unsigned), 0)
DRIVER(cuDeviceGet, (CUdevice* device, int), *device = 0)
DRIVER(cuDeviceGetAttribute, (int* value, CUdevice_attribute which, CUdevice), *value = attribute(which))
DRIVER(cuPointerGetAttribute, (void* value, CUpointer_attribute which, CUdeviceptr), *(int*)value = which - CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
DRIVER(cuDevicePrimaryCtxRetain, (CUcontext*, CUdevice), 0)
DRIVER(cuCtxGetDevice, (CUdevice* device), *device = 0)
DRIVER(cuCtxPushCurrent, (CUcontext), 0)
DRIVER(cuCtxPopCurrent, (CUcontext*), 0)
DRIVER(cuModuleLoadData, (CUmodule*, const void* image), (memcmp(image, "\177ELF", 4) ? abort() : void()))
DRIVER(cuModuleGetFunction, (CUfunction* function, CUmodule, const char* name), *function = (CUfunction)strdup(name))
DRIVER(cuFuncSetAttribute, (CUfunction, CUfunction_attribute which, int), (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? void() : abort()))
DRIVER(cuMemAllocAsync, (CUdeviceptr* data, size_t bytes, CUstream stream), say("allocate", *data = 1ull << 40, bytes, stream))
DRIVER(cuMemFreeAsync, (CUdeviceptr data, CUstream stream), say("free", data, 0, stream))
DRIVER(cuMemsetD8Async, (CUdeviceptr data, unsigned char, size_t bytes, CUstream stream), say("zero", data, bytes, stream))
// Stream 99 is being captured.
DRIVER(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status), *status = CUstreamCaptureStatus(size_t(stream) == 99))
DRIVER(cuEventCreate, (CUevent*, unsigned), 0)
DRIVER(cuEventDestroy, (CUevent), 0)
DRIVER(cuEventRecord, (CUevent, CUstream stream), (printf("record on %zu\n", size_t(stream)), fflush(stdout)))
DRIVER(cuStreamWaitEvent, (CUstream stream, CUevent, unsigned), (printf("wait on %zu\n", size_t(stream)), fflush(stdout)))

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
    unsigned cluster[3] = {};
    bool together = false;
    read(config->attrs, config->numAttrs, cluster, together);
    return CUresult(launch((char*)function, &config->gridDimX, config->sharedMemBytes, cluster, together, config->hStream, arguments));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data, const cuuint64_t* dims,
                                const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill) {
    if (size_t(map) % 64 || rank != 2 || type != CU_TENSOR_MAP_DATA_TYPE_BFLOAT16) abort();
    snprintf((char*)map, 128, "map(%zu,%lu,%lu,%lu,%u,%u,%u,%u,%d,%d,%d)", size_t(data), dims[0], dims[1], strides[0], box[0], box[1],
             steps[0], steps[1], swizzle == CU_TENSOR_MAP_SWIZZLE_128B, l2 == CU_TENSOR_MAP_L2_PROMOTION_L2_128B, fill);
    return CUDA_SUCCESS;
}

#define RUNTIME(name, parameters, body) cudaError_t name parameters { return cudaError_t((body, 0)); }
RUNTIME(cudaGetDevice, (int* device), *device = 0)
RUNTIME(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr which, int), *value = attribute(which))
RUNTIME(cudaLibraryLoadData, (cudaLibrary_t*, const void* image, cudaJitOption*, void**, unsigned, cudaLibraryOption*, void**, unsigned), cuModuleLoadData(nullptr, image))
RUNTIME(cudaLibraryGetKernel, (cudaKernel_t* kernel, cudaLibrary_t, const char* name), *kernel = (cudaKernel_t)name)
RUNTIME(cudaFuncSetAttribute, (const void*, cudaFuncAttribute, int), 0)
RUNTIME(cudaMallocAsync, (void** data, size_t bytes, cudaStream_t stream), cuMemAllocAsync((CUdeviceptr*)data, bytes, stream))
RUNTIME(cudaFreeAsync, (void* data, cudaStream_t stream), cuMemFreeAsync(CUdeviceptr(data), stream))
RUNTIME(cudaMemsetAsync, (void* data, int, size_t bytes, cudaStream_t stream), cuMemsetD8Async(CUdeviceptr(data), 0, bytes, stream))
RUNTIME(cudaGetDriverEntryPointByVersion, (const char*, void** function, unsigned, unsigned long long, cudaDriverEntryPointQueryResult*), *function = (void*)cuTensorMapEncodeTiled)
RUNTIME(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus* status), cuStreamIsCapturing(stream, (CUstreamCaptureStatus*)status))
RUNTIME(cudaEventCreateWithFlags, (cudaEvent_t*, unsigned), 0)
RUNTIME(cudaEventDestroy, (cudaEvent_t), 0)
RUNTIME(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
RUNTIME(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned), cuStreamWaitEvent(stream, event, 0))
RUNTIME(cudaGetLastError, (), 0)
const char* cudaGetErrorName(cudaError_t) { return ""; }
const char* cudaGetErrorString(cudaError_t) { return ""; }

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    unsigned cluster[3] = {};
    bool together = false;
    read(config->attrs, config->numAttrs, cluster, together);
    return cudaError_t(launch((const char*)kernel, &config->gridDim.x, config->dynamicSmemBytes, cluster, together, config->stream, arguments));
}
