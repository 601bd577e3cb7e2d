// The names and meanings of the errors that the stand-in gives.

struct ErrorText {
    const char *name, *meaning;
};

ErrorText text_of(cudaError_t error) {
#define TEXT(code, meaning) \
    case code: return {#code, meaning}
    switch (error) {
        TEXT(cudaSuccess, "no error");
        TEXT(cudaErrorInvalidValue, "invalid argument");
        TEXT(cudaErrorMemoryAllocation, "out of memory");
        TEXT(cudaErrorInvalidConfiguration, "invalid configuration argument");
        TEXT(cudaErrorInvalidPitchValue, "invalid pitch argument");
        TEXT(cudaErrorInvalidSymbol, "invalid device symbol");
        TEXT(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy");
        TEXT(cudaErrorMissingConfiguration, "__global__ function call is not configured");
        TEXT(cudaErrorInvalidDeviceFunction, "invalid device function");
        TEXT(cudaErrorInvalidDevice, "invalid device ordinal");
        TEXT(cudaErrorInvalidResourceHandle, "invalid resource handle");
        TEXT(cudaErrorNotReady, "device not ready");
        TEXT(cudaErrorLaunchOutOfResources, "too many resources requested for launch");
        TEXT(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch");
        TEXT(cudaErrorNotSupported, "operation not supported");
        default: return {"cudaErrorUnknown", "unknown error"};
    }
#undef TEXT
}
