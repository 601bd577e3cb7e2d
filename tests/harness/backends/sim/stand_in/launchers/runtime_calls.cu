// Each mode reaches y = 2x + 1 through another part of the CUDA runtime, or makes one mistake.
#include <cooperative_groups.h>

#include <cstdio>
#include <stdexcept>
#include <thread>
#include <vector>

enum Mode {
    plain, padding, wide_struct, launch_kernel, cooperative, launch_ex, much_shared, occupancy, properties,
    async_memory, pitched, copy_default, symbols, symbol_address, fork_and_join, per_thread, host_thread,
    constant_read, error_codes, counter, table,
    endless, reads_values, overruns, faults_before_read, faults_in_set_up, writes_input, unjoined, used_after_free,
    no_threads, long_memset, clusters, managed, mapped, texture, graph, callback, second_gpu, too_much_memory
};

#define EXPECT(condition) \
    if (!(condition)) throw std::runtime_error(#condition)
#define OK(call) EXPECT((call) == cudaSuccess)
#define FAILS(call, code) EXPECT((call) == (code) && cudaGetLastError() == (code) && !cudaPeekAtLastError())

struct alignas(16) Wide {
    float terms[5];
    const float* x;
};

__constant__ float terms[4] = {9, 9, 1, 9};
__device__ float one;
__device__ int calls;

__global__ void affine(const float* x, float* y, int n, float a, float b) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + b;  // The store.
}

__global__ void peek(const float* x, float* y, int n) { y[0] = x[n + 3]; }

__global__ void from_struct(char first, Wide wide, bool flag, float* y) {
    y[threadIdx.x] = wide.terms[first] * wide.x[threadIdx.x] + flag;
}

__global__ void from_variables(const float* x, float* y) { y[threadIdx.x] = terms[1] * x[threadIdx.x] + terms[2]; }

__global__ void add(float* y, const float* term) { y[threadIdx.x] += *term; }

__global__ void set(float* cell, float value) { *cell = value; }

__global__ void count(float* y, int expected) {
    if (++calls != expected) y[0] = 0;
}

__global__ void __launch_bounds__(96) through_shared(const float* x, float* y, int at) {
    extern __shared__ float cells[];
    cells[at + threadIdx.x] = 2 * x[threadIdx.x];
    y[threadIdx.x] = cells[at + threadIdx.x] + 1;
}

__global__ void across_grid(const float* x, float* mirrored, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    mirrored[n - 1 - i] = 2 * x[i];
    cooperative_groups::this_grid().sync();
    y[n - 1 - i] = mirrored[i] + 1;
}

__global__ void spin(volatile float* y) {
    while (y[0] != 12345) {}
}

static void check_errors(const float* x, float* y, int n) {
    float host;
    affine<<<1, 2048>>>(x, y, n, 0, 0);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidConfiguration);
    affine<<<dim3(1, 65536), 1>>>(x, y, n, 0, 0);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidConfiguration);
    through_shared<<<1, 128, 1024>>>(x, y, 0);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    through_shared<<<1, 96, 64 << 10>>>(x, y, 0);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    affine<<<1, 1, 0, (cudaStream_t)0x77>>>(x, y, n, 0, 0);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidResourceHandle);
    void* args[] = {&x, &y, &y, &n};
    FAILS(cudaLaunchCooperativeKernel(across_grid, 10000, 32, args), cudaErrorCooperativeLaunchTooLarge);
    FAILS(cudaLaunchKernel((void*)check_errors, 1, 1, args, 0, 0), cudaErrorInvalidDeviceFunction);
    FAILS(cudaFuncSetAttribute(affine, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20), cudaErrorInvalidValue);
    FAILS(cudaFree(y), cudaErrorInvalidValue);
    FAILS(cudaMalloc((void**)nullptr, 4), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(&host, x, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(&host, x, 4, (cudaMemcpyKind)7), cudaErrorInvalidMemcpyDirection);
    FAILS(cudaMemcpy2D(y, 4, x, 4, 8, 2, cudaMemcpyDefault), cudaErrorInvalidPitchValue);
    FAILS(cudaMemcpyToSymbol((const void*)&host, &host, 4), cudaErrorInvalidSymbol);
    FAILS(cudaMemcpyToSymbol(terms, &host, 4, 16), cudaErrorInvalidValue);
    FAILS(cudaEventRecord((cudaEvent_t)0x77), cudaErrorInvalidResourceHandle);
    FAILS(cudaSetDevice(-1), cudaErrorInvalidDevice);
}

void launch(const float* x, float* y, int n, int mode, cudaStream_t stream) {
    const size_t bytes = n * sizeof(float);
    float a = 2, b = 1, *scratch = nullptr, *pinned = nullptr;
    void* args[] = {&x, &y, &n, &a, &b};
    cudaStream_t side;
    cudaEvent_t event;
    cudaLaunchAttribute attribute{};
    cudaLaunchConfig_t config{dim3(4), dim3(32), 0, stream, &attribute, 1};
    switch (mode) {
        case padding:
            OK(cudaMalloc(&scratch, bytes));
            peek<<<1, 1>>>(x, scratch, n);
            OK(cudaMemcpyFromSymbol(&b, terms, 4, 8));
            OK(cudaFree(scratch));
            break;
        case wide_struct:
            return from_struct<<<1, n>>>(4, Wide{{0, 0, 0, 0, 2}, x}, true, y);
        case launch_kernel:
            OK(cudaLaunchKernel(affine, 1, n, args));
            return;
        case cooperative: {
            OK(cudaMalloc(&scratch, bytes));
            void* own[] = {&x, &scratch, &y, &n};
            OK(cudaLaunchCooperativeKernel(across_grid, n / 32, 32, own));
            OK(cudaFree(scratch));
            return;
        }
        case launch_ex:
            attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
            attribute.val.programmaticStreamSerializationAllowed = 1;
            OK(cudaLaunchKernelEx(&config, affine, x, y, n, a, b));
            return;
        case much_shared:
            OK(cudaFuncSetAttribute(through_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 60 << 10));
            return through_shared<<<1, n, 60 << 10>>>(x, y, 15000);
        case occupancy: {
            int blocks, grid, threads;
            cudaFuncAttributes found;
            OK(cudaFuncGetAttributes(&found, through_shared));
            EXPECT(found.maxThreadsPerBlock == 96 && found.numRegs > 0 && found.ptxVersion == 90);
            OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, affine, 256, 40 << 10));
            OK(cudaOccupancyMaxPotentialBlockSize(&grid, &threads, affine));
            EXPECT(blocks == 5 && grid == 264 && threads == 1024);
            break;
        }
        case properties: {
            int device, count;
            size_t free, total;
            cudaDeviceProp found;
            cudaPointerAttributes pointer;
            OK(cudaGetDevice(&device));
            OK(cudaGetDeviceProperties(&found, device));
            OK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
            EXPECT(count == 132 && found.multiProcessorCount == 132 && found.major == 9 && found.warpSize == 32);
            OK(cudaMemGetInfo(&free, &total));
            OK(cudaPointerGetAttributes(&pointer, x));
            EXPECT(free <= total && total == found.totalGlobalMem && pointer.type == cudaMemoryTypeDevice);
            break;
        }
        case async_memory:
            OK(cudaMallocHost(&pinned, 4));
            *pinned = 1;
            OK(cudaMallocAsync(&scratch, 4, stream));
            OK(cudaMemcpyAsync(scratch, pinned, 4, cudaMemcpyHostToDevice, stream));
            affine<<<1, n, 0, stream>>>(x, y, n, 2, 0);
            add<<<1, n, 0, stream>>>(y, scratch);
            OK(cudaFreeAsync(scratch, stream));
            OK(cudaStreamSynchronize(stream));
            OK(cudaFreeHost(pinned));
            return;
        case pitched: {
            size_t pitch;
            const float sent[] = {7, 1};
            float back[4] = {};
            OK(cudaMallocPitch(&scratch, &pitch, bytes / 3, 3));
            OK(cudaMemset2D(scratch, pitch, 0, 8, 3));
            OK(cudaMemcpy2D(scratch, pitch, sent, 4, 4, 2, cudaMemcpyHostToDevice));
            OK(cudaMemcpy2D(back, 8, scratch, pitch, 8, 2, cudaMemcpyDeviceToHost));
            EXPECT(back[0] == 7 && back[1] == 0 && back[2] == 1 && back[3] == 0);
            OK(cudaMemcpy2D(scratch, pitch, x, bytes / 3, bytes / 3, 3, cudaMemcpyDeviceToDevice));
            OK(cudaMemcpy2DAsync(y, bytes / 3, scratch, pitch, bytes / 3, 3, cudaMemcpyDeviceToDevice));
            OK(cudaFree(scratch));
            x = y;
            break;
        }
        case copy_default:
            OK(cudaMemcpy(y, x, bytes, cudaMemcpyDefault));
            OK(cudaMemcpy(&b, std::vector<float>{1}.data(), 4, cudaMemcpyHostToHost));
            x = y;
            break;
        case symbols:
            OK(cudaMemcpyToSymbolAsync(terms, &a, 4, 4));
            return from_variables<<<1, n>>>(x, y);
        case symbol_address: {
            size_t size;
            OK(cudaGetSymbolSize(&size, terms));
            EXPECT(size == 16);
            OK(cudaGetSymbolAddress((void**)&scratch, one));
            set<<<1, 1>>>(scratch, 1);
            affine<<<1, n>>>(x, y, n, 2, 0);
            return add<<<1, n>>>(y, scratch);
        }
        case fork_and_join:
        case unjoined:
            OK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
            OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
            OK(cudaEventRecord(event, stream));
            OK(cudaStreamWaitEvent(side, event));
            affine<<<1, 32, 0, side>>>(x, y, 32, a, b);
            affine<<<1, n, 0, stream>>>(x + 32, y + 32, n - 32, a, b);
            OK(cudaEventRecord(event, side));
            if (mode != unjoined) OK(cudaStreamWaitEvent(stream, event));
            OK(cudaEventDestroy(event));
            OK(cudaStreamDestroy(side));
            return;
        case per_thread:
            return affine<<<1, n, 0, cudaStreamPerThread>>>(x, y, n, a, b);
        case host_thread:
            return std::thread([&] { affine<<<1, n>>>(x, y, n, a, b); }).join();
        case constant_read:
            OK(cudaMalloc(&scratch, 4));
            set<<<1, 1>>>(scratch, 2);
            a = 0;
            OK(cudaMemcpy(&a, scratch, 4, cudaMemcpyDeviceToHost));
            OK(cudaFree(scratch));
            break;
        case error_codes:
            check_errors(x, y, n);
            break;
        case counter: {
            static int made = 0;
            affine<<<1, n>>>(x, y, n, a, b);
            return count<<<1, 1>>>(y, ++made);
        }
        case table: {
            static float* kept = nullptr;
            if (!kept) {
                OK(cudaMalloc(&kept, 4));
                set<<<1, 1>>>(kept, 1);
            }
            affine<<<1, n>>>(x, y, n, 2, 0);
            return add<<<1, n>>>(y, kept);
        }
        case endless:
            return spin<<<1, 1>>>(y);
        case reads_values:
            OK(cudaMemcpy(&b, x, 4, cudaMemcpyDeviceToHost));
            b = 1;
            break;
        case overruns:
            OK(cudaMalloc(&scratch, bytes - 4));
            affine<<<1, n>>>(x, scratch, n, a, b);
            OK(cudaFree(scratch));
            break;
        case faults_before_read:
            affine<<<1, n + 1>>>(x, y, n + 1, a, b);
            OK(cudaMemcpy(&b, y, 4, cudaMemcpyDeviceToHost));
            break;
        case faults_in_set_up:
            OK(cudaMalloc(&scratch, 4));
            affine<<<1, 2>>>(x, scratch, 2, a, b);
            break;
        case writes_input:
            OK(cudaMemset((void*)(x + 1), 0, 4));
            break;
        case used_after_free:
            OK(cudaMalloc(&scratch, bytes));
            OK(cudaFree(scratch));
            affine<<<1, n>>>(x, scratch, n, a, b);
            break;
        case no_threads:
            return affine<<<0, n>>>(x, y, n, a, b);
        case long_memset:
            cudaMemset(y, 0, bytes + 1);
            break;
        case clusters:
            attribute.id = cudaLaunchAttributeClusterDimension;
            attribute.val.clusterDim = {2, 1, 1};
            OK(cudaLaunchKernelEx(&config, affine, x, y, n, a, b));
            return;
        case managed:
            OK(cudaMallocManaged(&scratch, 4));
            break;
        case mapped:
            OK(cudaMallocHost(&pinned, 8));
            return set<<<1, 1>>>(pinned + 1, 1);
        case texture:
            OK(cudaCreateTextureObject(nullptr, nullptr, nullptr, nullptr));
            break;
        case graph:
            OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
            break;
        case callback:
            OK(cudaLaunchHostFunc(stream, [](void*) {}, nullptr));
            break;
        case second_gpu:
            OK(cudaSetDevice(1));
            break;
        case too_much_memory:
            OK(cudaMalloc(&scratch, size_t{1} << 40));
            break;
    }
    affine<<<1, n>>>(x, y, n, a, b);
}
