// Logs a process's GPU work through CUPTI's callbacks, which see every call of the CUDA driver.
// It runs beside the candidate, so what it writes is checked as if the candidate had written it.

#include <cuda.h>
#include <cupti.h>

#include <mutex>

#include "graphs.h"

namespace {

constexpr size_t kChunkBytes = 1 << 20;

std::recursive_mutex& mutex = *new std::recursive_mutex;
thread_local bool is_inside;  // Set while the recorder itself calls the driver.
thread_local long long just_loaded = -1;  // The module that the present call of the driver has loaded.
bool is_in_call;
std::string unsupported_so_far;  // Something made at any time that no replay could have.
auto& graphs = *new std::map<CUgraphExec, Graph>;

struct Inside {
    std::lock_guard<std::recursive_mutex> held{mutex};
    Inside() { is_inside = true; }
    ~Inside() { is_inside = false; }
};

// One successful call of the driver. The variants of a function all have parameters of one layout.
class Call {
public:
    explicit Call(const CUpti_CallbackData& data) : name(data.functionName), parameters_(data.functionParams) {
        is_per_thread_ = name.find("_pt") != std::string::npos;
        name.resize(std::min(name.size(), name.find('_')));
    }

    std::string name;

    bool starts(const char* prefix) const { return name.rfind(prefix, 0) == 0; }

    template <class Parameters>
    const Parameters& as() const {
        return *static_cast<const Parameters*>(parameters_);
    }

    // Runs `log` with the stream, unless its work is being captured into a graph.
    template <class Log>
    void on(CUstream handle, Log log) const {
        if (!handle) handle = is_per_thread_ ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
        CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
        cuStreamIsCapturing(handle, &capture);
        if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return;
        if (handle == CU_STREAM_LEGACY) return log(Stream{0, true, handle});
        u64 id = 0;
        unsigned flags = 0;
        cuStreamGetId(handle, &id);
        cuStreamGetFlags(handle, &flags);
        log(Stream{id + 1, !(flags & CU_STREAM_NON_BLOCKING), handle});
    }

private:
    const void* parameters_;
    bool is_per_thread_;
};

void allocated(CUdeviceptr address, size_t size) {
    if (!size) return;
    the_memory.blocks[address] = size;
    if (is_in_call) log_block(address, size);
}

void forget(std::map<CUdeviceptr, size_t>& ranges, CUdeviceptr address, size_t size = 1) {
    ranges.erase(ranges.lower_bound(address), ranges.lower_bound(address + size));
}

u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }

void track_memory(const Call& call) {
    const std::string& name = call.name;
    if (name == "cuMemAlloc" || name == "cuMemAllocAsync" || name == "cuMemAllocFromPoolAsync") {
        const auto& p = call.as<cuMemAlloc_v2_params>();
        if (name == "cuMemAlloc") return allocated(*p.dptr, p.bytesize);
        const CUstream stream = name == "cuMemAllocAsync" ? call.as<cuMemAllocAsync_params>().hStream
                                                          : call.as<cuMemAllocFromPoolAsync_params>().hStream;
        call.on(stream, [&](const Stream&) { allocated(*p.dptr, p.bytesize); });
    } else if (name == "cuMemAllocPitch") {
        const auto& p = call.as<cuMemAllocPitch_v2_params>();
        allocated(*p.dptr, *p.pPitch * p.Height);
    } else if (name == "cuMemMap") {
        allocated(call.as<cuMemMap_params>().ptr, call.as<cuMemMap_params>().size);
    } else if (name == "cuMemUnmap") {
        forget(the_memory.blocks, call.as<cuMemUnmap_params>().ptr, call.as<cuMemUnmap_params>().size);
    } else if (name == "cuMemFree" || name == "cuMemFreeAsync") {
        const CUdeviceptr address = call.as<cuMemFree_v2_params>().dptr;
        forget(the_memory.blocks, address);
        if (is_in_call && address && name == "cuMemFree") the_log.write("sync");
    } else if (name == "cuMemHostAlloc" || name == "cuMemAllocHost") {
        const auto& p = call.as<cuMemAllocHost_v2_params>();
        the_memory.pinned[address_of(*p.pp)] = p.bytesize;
    } else if (name == "cuMemHostRegister") {
        const auto& p = call.as<cuMemHostRegister_v2_params>();
        the_memory.pinned[address_of(p.p)] = p.bytesize;
    } else if (name == "cuMemFreeHost" || name == "cuMemHostUnregister") {
        forget(the_memory.pinned, address_of(call.as<cuMemFreeHost_params>().p));
    } else if (name == "cuMemAllocManaged") {
        unsupported_so_far = "managed memory";
    }
}

void track_graphs(const Call& call) {
    if (call.starts("cuGraphInstantiate")) {
        const auto& p = call.as<cuGraphInstantiateWithFlags_params>();
        graphs.insert_or_assign(*p.phGraphExec, Graph(p.hGraph));
    } else if (call.name == "cuGraphExecUpdate") {
        const auto& p = call.as<cuGraphExecUpdate_v2_params>();
        graphs.insert_or_assign(p.hGraphExec, Graph(p.hGraph));
    } else if (call.name == "cuGraphExecDestroy") {
        graphs.erase(call.as<CUgraphExec>());
    } else if ((call.starts("cuGraphExec") && call.name.find("Set") != std::string::npos) ||
               call.name == "cuGraphNodeSetEnabled") {
        graphs.insert_or_assign(call.as<CUgraphExec>(), Graph(call.name));
    } else if (call.name == "cuGraphLaunch" && is_in_call) {
        const auto& p = call.as<cuGraphLaunch_params>();
        call.on(p.hStream, [&](const Stream& stream) {
            graphs.try_emplace(p.hGraph, "a graph that the recorder did not see").first->second.log(stream);
        });
    }
}

void track_launch(const Call& call) {
    if (call.name == "cuLaunchKernelEx") {
        const auto& p = call.as<cuLaunchKernelEx_params>();
        if (!is_in_call) return void(the_modules.find(p.f));
        const CUlaunchConfig& c = *p.config;
        Launch launch(p.f, {c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ},
                      c.sharedMemBytes, p.kernelParams, p.extra);
        for (unsigned i = 0; i < c.numAttrs; ++i) launch.set(c.attrs[i].id, c.attrs[i].value);
        call.on(c.hStream, [&](const Stream& stream) { launch.log(stream); });
    } else if (call.name == "cuLaunchKernel" || call.name == "cuLaunchCooperativeKernel") {
        const auto& p = call.as<cuLaunchCooperativeKernel_params>();
        if (!is_in_call) return void(the_modules.find(p.f));
        const bool is_plain = call.name == "cuLaunchKernel";
        Launch launch(p.f, {p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY, p.blockDimZ},
                      p.sharedMemBytes, p.kernelParams, is_plain ? call.as<cuLaunchKernel_params>().extra : nullptr);
        if (!is_plain) launch.set(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1u);
        call.on(p.hStream, [&](const Stream& stream) { launch.log(stream); });
    } else if (is_in_call) {
        the_log.unsupported(call.name);
    }
}

template <class Line, class Rows>
void log_memset(const Call& call, unsigned width, bool is_async) {
    if (call.starts("cuMemsetD2D")) {
        const auto& [address, pitch, value, count, rows, stream] = call.as<Rows>();
        call.on(is_async ? stream : nullptr, [&, a = address, p = pitch, v = value, c = count, r = rows](const Stream& s) {
            log_fill(s, a, v, width, c, r, p);
        });
    } else {
        const auto& [address, value, count, stream] = call.as<Line>();
        call.on(is_async ? stream : nullptr,
                [&, a = address, v = value, c = count](const Stream& s) { log_fill(s, a, v, width, c); });
    }
}

void log_memcpy(const Call& call, const std::string& kind, bool is_async) {
    bool reaches_host = true, is_pageable_read = false;
    const auto finish = [&](const Stream& stream) {
        if (is_async ? is_pageable_read : reaches_host) the_log.write("sync_stream", stream.fields());
    };
    if (kind == "" || kind == "HtoD" || kind == "DtoH" || kind == "DtoD") {
        const auto& p = call.as<cuMemcpyAsync_params>();
        const End target = kind == "" ? End::unified(p.dst) : End{p.dst, kind.back() == 'D'};
        const End source = kind == "" ? End::unified(p.src) : End{p.src, kind.front() == 'D'};
        reaches_host = !target.is_device || !source.is_device;
        is_pageable_read = !target.is_device && !the_memory.is_pinned(target.address);
        call.on(is_async ? p.hStream : nullptr, [&](const Stream& s) { log_copy(s, target, source, p.ByteCount), finish(s); });
    } else if (kind == "2D" || kind == "2DUnaligned") {
        const auto& p = call.as<cuMemcpy2DAsync_v2_params>();
        call.on(is_async ? p.hStream : nullptr, [&](const Stream& s) { log_rows(s, *p.pCopy, p.pCopy->Height), finish(s); });
    } else if (kind == "3D") {
        const auto& p = call.as<cuMemcpy3DAsync_v2_params>();
        call.on(is_async ? p.hStream : nullptr, [&](const Stream& s) { log_volume(s, *p.pCopy), finish(s); });
    } else {
        the_log.unsupported(call.name);
    }
}

void log_transfer(const Call& call) {
    const size_t suffix = call.name.rfind("Async");
    const bool is_async = suffix != std::string::npos;
    const std::string kind = call.name.substr(0, suffix).substr(std::strlen("cuMemcpy"));
    if (call.starts("cuMemcpy")) return log_memcpy(call, kind, is_async);
    if (kind.back() == '8') return log_memset<cuMemsetD8Async_params, cuMemsetD2D8Async_params>(call, 1, is_async);
    if (kind.back() == '6') return log_memset<cuMemsetD16Async_params, cuMemsetD2D16Async_params>(call, 2, is_async);
    log_memset<cuMemsetD32Async_params, cuMemsetD2D32Async_params>(call, 4, is_async);
}

void log_ordering(const Call& call) {
    const std::string& name = call.name;
    if (call.starts("cuEventRecord")) {
        const auto& p = call.as<cuEventRecord_params>();
        call.on(p.hStream, [&](const Stream& stream) { log_signal("mark", stream, address_of(p.hEvent)); });
    } else if (name == "cuStreamWaitEvent") {
        const auto& p = call.as<cuStreamWaitEvent_params>();
        call.on(p.hStream, [&](const Stream& stream) { log_signal("wait", stream, address_of(p.hEvent)); });
    } else if (name == "cuStreamSynchronize" || name == "cuStreamQuery") {
        call.on(call.as<CUstream>(), [](const Stream& stream) { the_log.write("sync_stream", stream.fields()); });
    } else if (name == "cuEventSynchronize" || name == "cuEventQuery") {
        the_log.write("sync", field("event", address_of(call.as<CUevent>())));
    } else if (name == "cuCtxSynchronize") {
        the_log.write("sync");
    } else if (call.starts("cuStreamWaitValue") || call.starts("cuStreamWriteValue") || name == "cuStreamBatchMemOp" ||
               name == "cuStreamAddCallback") {
        the_log.unsupported(name);
    }
}

void track_others(const Call& call) {
    if (call.name == "cuTexObjectCreate" || call.name == "cuSurfObjectCreate") {
        unsupported_so_far = "a texture or a surface";
    } else if (call.starts("cuCtxCreate") || call.name == "cuGreenCtxCreate") {
        unsupported_so_far = "a second CUDA context";
    } else if (call.name == "cuCtxSetLimit") {
        const auto& p = call.as<cuCtxSetLimit_params>();
        if (p.limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE && p.value) unsupported_so_far = "a persisting L2 cache";
    } else if (is_in_call) {
        log_ordering(call);
    }
}

// Code may load several modules with one kernel name before it launches any, as an autotuner does.
void track_loading(const Call& call) {
    CUmodule module = nullptr;
    if (call.starts("cuModuleLoad") || call.name == "cuLibraryGetModule") module = *call.as<CUmodule*>();
    if (call.name == "cuKernelGetFunction") cuFuncGetModule(&module, *call.as<CUfunction*>());
    const auto found = the_modules.loaded.find(just_loaded);
    if (module && found != the_modules.loaded.end() && !found->second.handle) found->second.claim(module);
}

void on_driver_call(const Call& call) {
    if (just_loaded >= 0) track_loading(call);
    if (call.starts("cuLaunch")) return track_launch(call);
    if (call.starts("cuGraph")) return track_graphs(call);
    if (call.starts("cuMemcpy") || call.starts("cuMemset")) return is_in_call ? log_transfer(call) : void();
    if (call.starts("cuMem")) return track_memory(call);
    track_others(call);
}

void CUPTIAPI callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
        const void* descriptor = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
        const auto* module = static_cast<const CUpti_ModuleResourceData*>(descriptor);
        std::lock_guard<std::recursive_mutex> held(mutex);
        if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED)
            the_modules.loaded[just_loaded = module->moduleId].image.assign(module->pCubin, module->cubinSize);
        else
            the_modules.unload(module->moduleId);
        return;
    }
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    if (is_inside) return;
    if (call.callbackSite != CUPTI_API_EXIT) return void(just_loaded = -1);
    if (call.functionReturnValue && *static_cast<CUresult*>(call.functionReturnValue)) return;
    Inside inside;
    on_driver_call(Call(call));
}

// Saves part of a block, in chunks so that those which stay the same are stored once.
CUresult log_prepared(CUdeviceptr begin, CUdeviceptr end) {
    static std::string& chunk = *new std::string(kChunkBytes, '\0');
    for (CUdeviceptr at = begin; at < end; at += kChunkBytes) {
        const size_t size = std::min<size_t>(kChunkBytes, end - at);
        if (const CUresult error = cuMemcpyDtoH(chunk.data(), at, size)) return error;
        the_log.write("prepared", field("address", at) + field("data", the_log.store(chunk.data(), size)));
    }
    return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

// Returns zero, or else CUPTI's error or -1.
int recorder_attach(const char* events, const char* data) {
    if (!the_log.open(events, data)) return -1;
    CUpti_SubscriberHandle subscriber;
    if (const int error = cuptiSubscribe(&subscriber, callback, nullptr)) return error;
    for (const auto id : {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING})
        if (const int error = cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id)) return error;
    return cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}

// While this is on, the calling thread's use of the driver is the bench's own, and is not tracked.
void recorder_ignore(int is_on) { is_inside = is_on; }

// `scratch` holds `count` pairs of an address and a size, in order of address.
int recorder_begin(const u64* scratch, size_t count) {
    Inside inside;
    the_log.write("begin");
    for (const auto& [address, size] : the_memory.blocks) {
        log_block(address, size);
        CUdeviceptr at = address;
        for (const u64* hole = scratch; hole < scratch + 2 * count; hole += 2) {
            if (hole[0] < at || hole[0] + hole[1] > address + size) continue;
            if (const CUresult error = log_prepared(at, hole[0])) return error;
            at = hole[0] + hole[1];
        }
        if (const CUresult error = log_prepared(at, address + size)) return error;
    }
    the_memory.modules_described.clear();
    for (const auto& [id, module] : the_modules.loaded)
        if (module.handle) log_variables(id, module, true);
    return CUDA_SUCCESS;
}

void recorder_start_call() {
    Inside inside;
    the_log.write("call");
    is_in_call = true;
}

void recorder_end_call(const char* outputs) {
    Inside inside;
    is_in_call = false;
    if (!unsupported_so_far.empty()) the_log.unsupported(unsupported_so_far);
    the_log.write("return", field("outputs", outputs));
    the_log.flush();
}

}  // extern "C"
