// The simulated chip as the runtime describes it. The figures that the simulator uses come from chip.py.

constexpr int kMajor = 9, kMinor = 0;
constexpr int kClockKhz = 1980000, kMemoryClockKhz = 2619000;

const cudaDeviceProp& properties() {
    static const cudaDeviceProp known = [] {
        cudaDeviceProp p{};
        std::strcpy(p.name, "CPU simulator");
        p.major = kMajor, p.minor = kMinor, p.warpSize = 32;
        p.multiProcessorCount = chip("sm_count");
        p.totalGlobalMem = chip("memory_bytes");
        p.l2CacheSize = chip("l2_bytes");
        p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = chip("max_threads_per_block");
        p.maxThreadsDim[2] = 64;
        p.maxGridSize[0] = INT32_MAX, p.maxGridSize[1] = p.maxGridSize[2] = 65535;
        p.maxThreadsPerMultiProcessor = chip("max_threads_per_sm");
        p.maxBlocksPerMultiProcessor = chip("max_blocks_per_sm");
        p.regsPerBlock = p.regsPerMultiprocessor = chip("registers_per_sm");
        p.sharedMemPerBlock = 48 << 10, p.totalConstMem = 64 << 10;
        p.sharedMemPerBlockOptin = chip("max_shared_bytes_per_block");
        p.sharedMemPerMultiprocessor = chip("shared_bytes_per_sm");
        p.reservedSharedMemPerBlock = chip("reserved_shared_bytes_per_block");
        p.memoryBusWidth = 5120, p.memPitch = INT32_MAX, p.textureAlignment = 512;
        p.concurrentKernels = p.unifiedAddressing = p.cooperativeLaunch = p.memoryPoolsSupported = 1;
        p.streamPrioritiesSupported = p.asyncEngineCount = 1;
#if CUDART_VERSION < 13000
        p.clockRate = kClockKhz, p.memoryClockRate = kMemoryClockKhz;
#endif
        return p;
    }();
    return known;
}

// Any other attribute is zero, which for most of them says that the device lacks a feature.
size_t attribute_of(const cudaDeviceProp& p, cudaDeviceAttr attribute) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: return p.major;
        case cudaDevAttrComputeCapabilityMinor: return p.minor;
        case cudaDevAttrWarpSize: return p.warpSize;
        case cudaDevAttrMultiProcessorCount: return p.multiProcessorCount;
        case cudaDevAttrL2CacheSize: return p.l2CacheSize;
        case cudaDevAttrMaxThreadsPerBlock: return p.maxThreadsPerBlock;
        case cudaDevAttrMaxBlockDimX: return p.maxThreadsDim[0];
        case cudaDevAttrMaxBlockDimY: return p.maxThreadsDim[1];
        case cudaDevAttrMaxBlockDimZ: return p.maxThreadsDim[2];
        case cudaDevAttrMaxGridDimX: return p.maxGridSize[0];
        case cudaDevAttrMaxGridDimY: return p.maxGridSize[1];
        case cudaDevAttrMaxGridDimZ: return p.maxGridSize[2];
        case cudaDevAttrMaxThreadsPerMultiProcessor: return p.maxThreadsPerMultiProcessor;
        case cudaDevAttrMaxBlocksPerMultiprocessor: return p.maxBlocksPerMultiProcessor;
        case cudaDevAttrMaxRegistersPerBlock: return p.regsPerBlock;
        case cudaDevAttrMaxRegistersPerMultiprocessor: return p.regsPerMultiprocessor;
        case cudaDevAttrTotalConstantMemory: return p.totalConstMem;
        case cudaDevAttrMaxSharedMemoryPerBlock: return p.sharedMemPerBlock;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return p.sharedMemPerBlockOptin;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return p.sharedMemPerMultiprocessor;
        case cudaDevAttrReservedSharedMemoryPerBlock: return p.reservedSharedMemPerBlock;
        case cudaDevAttrGlobalMemoryBusWidth: return p.memoryBusWidth;
        case cudaDevAttrMaxPitch: return p.memPitch;
        case cudaDevAttrTextureAlignment: return p.textureAlignment;
        case cudaDevAttrConcurrentKernels: return p.concurrentKernels;
        case cudaDevAttrUnifiedAddressing: return p.unifiedAddressing;
        case cudaDevAttrCooperativeLaunch: return p.cooperativeLaunch;
        case cudaDevAttrMemoryPoolsSupported: return p.memoryPoolsSupported;
        case cudaDevAttrStreamPrioritiesSupported: return p.streamPrioritiesSupported;
        case cudaDevAttrAsyncEngineCount: return p.asyncEngineCount;
        case cudaDevAttrClockRate: return kClockKhz;
        case cudaDevAttrMemoryClockRate: return kMemoryClockKhz;
        default: return 0;
    }
}
