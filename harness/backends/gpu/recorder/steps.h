// Logs the steps of a call: launches, memsets and copies.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <set>

#include "log.h"
#include "modules.h"

// A stream as the log names it, with the real one to wait for when the host's copy of some bytes is needed.
struct Stream {
    u64 id;
    bool is_blocking;
    CUstream handle;

    std::string fields() const { return field("stream", id) + field("blocking", is_blocking ? "true" : "false"); }
};

struct Memory {
    std::map<CUdeviceptr, size_t> blocks, pinned;
    std::set<unsigned> modules_described;  // In this recording.

    bool is_pinned(u64 address) const {
        const auto after = pinned.upper_bound(address);
        return after != pinned.begin() && address - std::prev(after)->first < std::prev(after)->second;
    }
};

inline Memory& the_memory = *new Memory;

inline void log_block(CUdeviceptr address, size_t size) {
    if (size) the_log.write("block", field("address", address) + field("size", size));
}

// Logs a module's variables, with their contents if they have had none of the recorded calls yet.
inline void log_variables(unsigned id, const Module& module, bool with_contents) {
    if (!the_memory.modules_described.insert(id).second) return;
    for (const Variable& variable : module.variables) {
        std::string fields = field("module", id) + field("name", quoted(variable.name)) +
                             field("address", variable.address) + field("size", variable.size);
        std::string data(with_contents ? variable.size : 0, '\0');
        if (with_contents && !cuMemcpyDtoH(data.data(), variable.address, data.size()))
            fields += field("data", the_log.store(data.data(), data.size()));
        the_log.write("variable", fields);
    }
}

inline void log_module(unsigned id) {
    Module& module = the_modules.loaded[id];
    if (!module.is_logged && !module.image.empty())
        the_log.write("module", field("id", id) + field("image", the_log.store(module.image.data(), module.image.size())));
    module.is_logged = true;
    log_variables(id, module, false);
}

inline void log_module_holding(CUdeviceptr address) {
    for (const auto& [id, module] : the_modules.loaded)
        for (const Variable& variable : module.variables)
            if (address - variable.address < variable.size) return log_module(id);
}

class Launch {
public:
    Launch(CUfunction function, const unsigned (&dims)[6], unsigned shared_bytes, void** arguments, void** extra) {
        const Kernel* kernel = the_modules.find(function);
        if (!kernel) return;
        module_ = kernel->module;
        for (size_t i = 0; arguments && i < kernel->parameters.size(); ++i) {
            const auto [offset, size] = kernel->parameters[i];
            parameters_.resize(std::max(parameters_.size(), offset + size));
            std::memcpy(&parameters_[offset], arguments[i], size);
        }
        if (!arguments && extra) parameters_ = packed(extra);
        // Not the words of a struct, whose padding may hold stale pointers.
        for (const auto& [offset, size] : kernel->parameters)
            if (size == 8 && offset + size <= parameters_.size())
                std::memcpy(&words_.emplace_back(), &parameters_[offset], size);
        const auto triple = [](const unsigned* at) {
            return "[" + number(at[0]) + "," + number(at[1]) + "," + number(at[2]) + "]";
        };
        fields_ = field("module", module_) + field("symbol", quoted(kernel->symbol)) + field("grid", triple(dims)) +
                  field("block", triple(dims + 3)) + field("shared_bytes", shared_bytes) +
                  field("parameters", hex(parameters_.data(), parameters_.size())) +
                  field("caller", quoted(kernel->caller));
        int carveout = -1;
        cuFuncGetAttribute(&carveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, kernel->function);
        if (carveout >= 0) set(kCarveout, unsigned(carveout));
    }

    void set(unsigned id, const CUlaunchAttributeValue& value) {
        if (id != CU_LAUNCH_ATTRIBUTE_IGNORE) attributes_[id] = hex(&value, 16);
    }

    void set(unsigned id, unsigned word) {
        CUlaunchAttributeValue value;
        std::memset(&value, 0, sizeof value);
        std::memcpy(&value, &word, sizeof word);
        set(id, value);
    }

    void log(const Stream& stream) const {
        if (fields_.empty()) return the_log.unsupported("a kernel whose cubin the recorder did not see");
        for (u64 word : words_)
            if (the_memory.is_pinned(word)) return the_log.unsupported("host-mapped memory");
        log_module(module_);
        std::string listed;
        for (const auto& [id, value] : attributes_)
            listed += (listed.empty() ? "[" : ",[") + number(id) + "," + value + "]";
        the_log.write("launch", stream.fields() + fields_ + field("attributes", "[" + listed + "]"));
    }

private:
    static constexpr unsigned kCarveout = 14;

    static std::string packed(void** extra) {
        const char* buffer = nullptr;
        size_t size = 0;
        for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
            if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
            if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
        }
        return buffer ? std::string(buffer, size) : "";
    }

    unsigned module_ = 0;
    std::string fields_, parameters_;
    std::vector<u64> words_;
    std::map<unsigned, std::string> attributes_;
};

inline void log_fill(const Stream& stream, CUdeviceptr address, unsigned value, unsigned width, size_t count,
                     size_t rows = 1, size_t pitch = 0) {
    if (!count || !rows) return;
    if (the_memory.is_pinned(address)) return the_log.unsupported("a memset of host-mapped memory");
    log_module_holding(address);
    the_log.write("fill", stream.fields() + field("address", address) + field("value", value) + field("width", width) +
                              field("count", count) + field("rows", rows) + field("pitch", rows > 1 ? pitch : 0));
}

inline bool is_on_device(u64 address) {
    unsigned type = 0;
    return !cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) && type == CU_MEMORYTYPE_DEVICE;
}

// One end of a copy.
struct End {
    u64 address;
    bool is_device;
    size_t pitch = 0;

    static End host(const void* pointer) { return {reinterpret_cast<u64>(pointer), false}; }
    static End unified(u64 address) { return {address, is_on_device(address)}; }
};

inline void log_copy(const Stream& stream, End target, End source, size_t size, size_t rows = 1) {
    if (!size || !rows) return;
    for (const End& end : {target, source})
        if (end.is_device) log_module_holding(end.address);
    if (target.is_device && source.is_device) {
        return the_log.write("copy", stream.fields() + field("address", target.address) +
                                         field("source_address", source.address) + field("size", size) +
                                         field("rows", rows) + field("pitch", rows > 1 ? target.pitch : 0) +
                                         field("source_pitch", rows > 1 ? source.pitch : 0));
    }
    if (!target.is_device && !source.is_device) return;
    if (source.is_device) cuStreamSynchronize(stream.handle);
    const End &host = source.is_device ? target : source, &device = source.is_device ? source : target;
    for (size_t row = 0; row < rows; ++row) {
        const std::string data = the_log.store(reinterpret_cast<void*>(host.address + row * host.pitch), size);
        the_log.write(source.is_device ? "read" : "upload",
                      stream.fields() + field("address", device.address + row * device.pitch) + field("data", data));
    }
}

// Takes a CUDA_MEMCPY2D or a CUDA_MEMCPY3D.
template <class Copy>
void log_rows(const Stream& stream, const Copy& copy, size_t rows, size_t target_row = 0, size_t source_row = 0) {
    if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY || copy.dstMemoryType == CU_MEMORYTYPE_ARRAY)
        return the_log.unsupported("a CUDA array");
    const auto end = [](CUmemorytype type, const void* host, CUdeviceptr device, size_t offset, size_t pitch) {
        End found = type == CU_MEMORYTYPE_HOST ? End::host(host) : End::unified(device);
        return End{found.address + offset, found.is_device, pitch};
    };
    const size_t target_offset = copy.dstXInBytes + (copy.dstY + target_row) * copy.dstPitch;
    const size_t source_offset = copy.srcXInBytes + (copy.srcY + source_row) * copy.srcPitch;
    log_copy(stream, end(copy.dstMemoryType, copy.dstHost, copy.dstDevice, target_offset, copy.dstPitch),
             end(copy.srcMemoryType, copy.srcHost, copy.srcDevice, source_offset, copy.srcPitch), copy.WidthInBytes, rows);
}

inline void log_volume(const Stream& stream, const CUDA_MEMCPY3D& copy) {
    for (size_t z = 0; z < copy.Depth; ++z)
        log_rows(stream, copy, copy.Height, (copy.dstZ + z) * copy.dstHeight, (copy.srcZ + z) * copy.srcHeight);
}

inline void log_signal(const char* op, const Stream& stream, u64 event) {
    the_log.write(op, stream.fields() + field("event", event));
}
