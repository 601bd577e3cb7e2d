#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <limits>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace {
namespace exported {

cudaError_t find_kernel(int launch, int device, const void** found);

#ifndef KERNEL_FROM_SOURCE
struct Symbol {
    int module;
    const char* name;
};

struct Binary {
    int capability;
    bool is_exact;  // Else it also runs on later GPUs of its generation.
    const void* images[2];
    cudaLibrary_t libraries[2];
};

cudaError_t load_kernel(Binary* binaries, int count, Symbol symbol, int device, const void** found) {
    static std::mutex loading;
    int major = 0, minor = 0;
    if (auto error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device)) return error;
    if (auto error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device)) return error;
    for (Binary* binary = binaries; binary != binaries + count; ++binary) {
        const int built = binary->capability % 10;
        if (binary->capability / 10 != major || built > minor || (binary->is_exact && built != minor)) continue;
        const std::lock_guard<std::mutex> guard(loading);
        cudaLibrary_t& library = binary->libraries[symbol.module];
        if (!library) {
            const void* image = binary->images[symbol.module];
            if (auto error = cudaLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0)) return error;
        }
        cudaKernel_t kernel = nullptr;
        const cudaError_t error = cudaLibraryGetKernel(&kernel, library, symbol.name);
        *found = kernel;
        return error;
    }
    return cudaErrorNoKernelImageForDevice;  // Export it again, with --arch.
}
#endif

#ifdef __NVCC__
#pragma nv_diag_suppress 177  // Few rules use every member.
#pragma nv_diag_suppress 186  // An unsigned scalar's range may start at 0.
#endif

// One run of the launch rule. The first fault is remembered, and nothing is queued until run().
class Call {
  public:
    using Sizes = std::vector<long long>;

    // A place in a buffer or a workspace, whose address is known only in run().
    struct Address {
        int at;  // In the argument's bytes.
        int place;
        long long offset;
    };

    struct Argument {
        std::vector<char> bytes;
        std::vector<Address> addresses;
        Sizes map;  // For a tensor map: its type, offset, swizzle, L2 promotion and fill.
        Sizes dims, strides, box, element_strides;
    };

    long long sm_count = 1;
    bool is_empty = false;  // Whether a buffer has no element. A launch with an empty grid is then left out.

    explicit Call(cudaStream_t stream, const char* function = "", bool accepts_empty = false)
        : stream_(stream), function_(function), accepts_empty_(accepts_empty) {
        int count = 1;
        note(cudaGetDevice(&device_));
        note(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device_));
        sm_count = count;
    }

    void require(bool holds) { note(holds ? cudaSuccess : cudaErrorInvalidValue); }

    template <class T> void require_range(const char* name, T value, bool holds, const char* range) {
        if (!holds) std::fprintf(stderr, "%s: refused: %s\n", function_, outside(name, value, range).c_str());
        require(holds);
    }

    // Warns once for each Scalar, and only of a call that goes ahead.
    template <int Scalar, class T> void expect_range(const char* name, T value, bool holds, const char* range) {
        static std::atomic<bool> has_warned{false};
        if (!holds && !has_warned) warnings_.push_back({&has_warned, outside(name, value, range)});
    }

    template <class T> long long whole(T a) { return require(a >> 63 == 0), a; }
    template <class T> T min(T a, T b) { return b < a ? b : a; }
    template <class T> T max(T a, T b) { return a < b ? b : a; }
    template <class T> T divide(T a, T b) { return require(b != 0), b ? a / b : 0; }
    template <class T> T remainder(T a, T b) { return require(b != 0), b ? a % b : 0; }
    template <class T> T ceil_div(T a, T b) { return divide(a, b) + (remainder(a, b) != 0 && (a > 0) == (b > 0)); }

    void buffer(const char* name, const void* data, size_t bytes, const Sizes& shape, size_t alignment, bool is_written) {
        for (long long size : shape) require(size >= (accepts_empty_ ? 0 : 1)), bytes *= size;
        const auto start = reinterpret_cast<uintptr_t>(data);
        is_empty = is_empty || !bytes;
        require(!bytes || (start && start % alignment == 0));
        for (const Place& other : places_) {
            if (!bytes || !other.bytes) continue;
            const auto theirs = reinterpret_cast<uintptr_t>(other.data);
            require(!(is_written || other.is_written) || start + bytes <= theirs || theirs + other.bytes <= start);
        }
        places_.push_back({name, const_cast<void*>(data), bytes, is_written, false});
    }

    void workspace(const char* name, long long bytes) {
        require(bytes >= 0);
        places_.push_back({name, nullptr, size_t(max(bytes, 1LL)), true, true});
    }

    Argument memory(const char* name, long long offset = 0) {
        int place = 0;
        while (std::strcmp(places_[place].name, name)) ++place;
        require(offset >= 0 && size_t(offset) <= places_[place].bytes);
        Argument argument;
        argument.bytes.resize(sizeof(void*));
        argument.addresses.push_back({0, place, offset});
        return argument;
    }

    // A struct that is passed by value, given each member and its offset.
    Argument structure(int size, const std::vector<std::pair<int, Argument>>& members) {
        Argument argument;
        argument.bytes.resize(size);
        for (const auto& [at, member] : members) {
            std::memcpy(&argument.bytes[at], member.bytes.data(), member.bytes.size());
            for (const Address& each : member.addresses) argument.addresses.push_back({at, each.place, each.offset});
        }
        return argument;
    }

    template <class T, class Given> Argument scalar(Given given) {
        T value;
        if constexpr (std::is_arithmetic_v<T>) {
            using Limits = std::numeric_limits<T>;
            if (Limits::is_integer && !std::is_same_v<T, bool>)
                require(double(given) >= double(Limits::lowest()) && double(given) <= double(Limits::max()));
            value = static_cast<T>(given);
        } else {
            value = T(double(given));
        }
        Argument argument;
        argument.bytes.resize(sizeof value);
        std::memcpy(argument.bytes.data(), &value, sizeof value);
        return argument;
    }

    Argument tensor_map(const char* name, int type, long long offset, Sizes dims, Sizes strides,
                                         Sizes box, Sizes element_strides, long long swizzle,
                                         long long l2_promotion, bool fills_with_nan) {
        const Sizes map{type, offset, min(swizzle / 32, 3LL), min(l2_promotion / 64, 3LL), fills_with_nan};
        return {std::vector<char>(), memory(name).addresses, map, dims, strides, box, element_strides};
    }

    void zero(const char* name) { steps_.push_back({-1, {}, {}, {}, 0, false, {memory(name)}}); }

    void launch(int kernel, Sizes grid, Sizes block, Sizes cluster, long long shared_bytes, bool is_cooperative,
                std::vector<Argument> arguments) {
        for (const Sizes& sizes : {grid, block, cluster, Sizes{shared_bytes + 1}})
            for (long long size : sizes) require(size > 0 && size < 1LL << 31);
        steps_.push_back({kernel, grid, block, cluster, int(shared_bytes), is_cooperative, arguments});
        has_launch_ = true;
    }

    cudaError_t run() {
        require(has_launch_ || is_empty);
        for (const Warning& warning : warnings_)
            if (!error_ && !warning.is_given->exchange(true))
                std::fprintf(stderr, "%s: warning: %s\n", function_, warning.text.c_str());
        for (Place& place : places_)
            if (place.is_workspace && !error_) note(cudaMallocAsync(&place.data, place.bytes, stream_));
        for (Step& step : steps_)
            if (!error_) note(queue(step));
        for (Place& place : places_)
            if (place.is_workspace && place.data) note(cudaFreeAsync(place.data, stream_));
        return error_;
    }

  private:
    struct Place {
        const char* name;
        void* data;
        size_t bytes;
        bool is_written, is_workspace;
    };

    struct Step {
        int kernel;  // -1 zeroes its one argument.
        Sizes grid, block, cluster;
        int shared_bytes;
        bool is_cooperative;
        std::vector<Argument> arguments;
    };

    struct Warning {
        std::atomic<bool>* is_given;
        std::string text;
    };

    template <class T> static std::string outside(const char* name, T value, const char* range) {
        std::string shown;
        if constexpr (std::is_integral_v<T>) {
            shown = std::to_string(value);
        } else {
            char digits[32];
            std::snprintf(digits, sizeof digits, "%.*g", sizeof(T) == 8 ? 17 : 9, double(value));
            shown = digits;
        }
        return name + (" is " + shown) + ", but the kernel was checked only for " + range + ".";
    }

    void note(cudaError_t error) { error_ = error_ ? error_ : error; }

    cudaError_t queue(Step& step) {
        if (step.kernel < 0) {
            const Place& place = places_[step.arguments[0].addresses[0].place];
            return place.bytes ? cudaMemsetAsync(place.data, 0, place.bytes, stream_) : cudaSuccess;
        }
        const void* kernel = nullptr;
        if (auto error = find_kernel(step.kernel, device_, &kernel)) return error;
        std::vector<CUtensorMap> maps(step.arguments.size());
        std::vector<void*> values;
        for (Argument& argument : step.arguments) {
            void* value = argument.bytes.data();
            if (!argument.map.empty()) {
                value = &maps[values.size()];
                if (auto error = encode(argument, maps[values.size()])) return error;
            } else {
                for (const Address& each : argument.addresses) {
                    const char* address = static_cast<char*>(places_[each.place].data) + each.offset;
                    std::memcpy(&argument.bytes[each.at], &address, sizeof address);
                }
            }
            values.push_back(value);
        }

        cudaLaunchAttribute attributes[2] = {};
        cudaLaunchConfig_t config = {};
        config.gridDim = dim3(step.grid[0], step.grid[1], step.grid[2]);
        config.blockDim = dim3(step.block[0], step.block[1], step.block[2]);
        config.dynamicSmemBytes = step.shared_bytes;
        config.stream = stream_;
        config.attrs = attributes;
        if (step.shared_bytes) note(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, step.shared_bytes));
        if (!step.cluster.empty()) {
            if (step.cluster[0] * step.cluster[1] * step.cluster[2] > 8)
                note(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
            attributes[0].id = cudaLaunchAttributeClusterDimension;
            attributes[0].val.clusterDim = {unsigned(step.cluster[0]), unsigned(step.cluster[1]), unsigned(step.cluster[2])};
            config.numAttrs = 1;
        }
        if (step.is_cooperative) {
            attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
            attributes[config.numAttrs++].val.cooperative = 1;
        }
        return error_ ? error_ : cudaLaunchKernelExC(&config, kernel, values.data());
    }

    cudaError_t encode(const Argument& given, CUtensorMap& map) {
        // Through the runtime, so that nothing need link against the driver.
        void* function = nullptr;
        if (auto error = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr))
            return error;
        cuuint64_t dims[5] = {}, strides[5] = {};
        cuuint32_t box[5] = {}, element_strides[5] = {};
        for (size_t axis = 0; axis < given.dims.size(); ++axis) {
            dims[axis] = given.dims[axis], box[axis] = given.box[axis], element_strides[axis] = given.element_strides[axis];
            if (axis) strides[axis - 1] = given.strides[axis - 1];
        }
        const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
            &map, CUtensorMapDataType(given.map[0]), given.dims.size(), static_cast<char*>(places_[given.addresses[0].place].data) + given.map[1],
            dims, strides, box, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(given.map[2]),
            CUtensorMapL2promotion(given.map[3]), CUtensorMapFloatOOBfill(given.map[4]));
        return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
    }

    cudaStream_t stream_;
    const char* function_;
    bool accepts_empty_;
    cudaError_t error_ = cudaSuccess;
    int device_ = 0;
    bool has_launch_ = false;
    std::vector<Place> places_;
    std::vector<Step> steps_;
    std::vector<Warning> warnings_;
};

}  // namespace exported
}  // namespace
