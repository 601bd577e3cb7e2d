namespace {
namespace exported {

// The host code launches its own kernels.
cudaError_t find_kernel(int, int, const void**) { return cudaErrorNotSupported; }

// One argument of the entry point, as entry/entry.cu takes it.
struct Slot {
    unsigned long long bits;
    double real;
};

// One call of the host code, behind the checks that a launch rule has.
class HostCall : public Call {
  public:
    using Entry = const char* (*)(const void* slots);

    HostCall(cudaStream_t stream, const char* function, bool accepts_empty)
        : Call(stream, function, accepts_empty), callers_(stream), name_(function) {}

    template <class T> static Slot slot(T value) {
        if constexpr (std::is_pointer_v<T>) return {reinterpret_cast<uintptr_t>(value), 0};
        else if constexpr (std::is_integral_v<T>) return {static_cast<unsigned long long>(value), 0};
        else if constexpr (std::is_same_v<T, double>) return {0, value};
        else return {0, float(value)};
    }

    void static_input(const void* data, const Sizes& shape) {
        statics_.push_back(reinterpret_cast<intptr_t>(data));
        statics_.insert(statics_.end(), shape.begin(), shape.end());
    }

    cudaError_t enter(Entry entry, const std::vector<Slot>& slots) {
        is_empty = true;  // No step is queued, so run() gives only the first fault, or the warnings.
        if (auto error = run()) return error;
        auto capture = cudaStreamCaptureStatusNone;
        if (auto error = cudaStreamIsCapturing(callers_, &capture)) return error;
        if (capture != cudaStreamCaptureStatusNone)
            return fail(cudaErrorStreamCaptureUnsupported,
                        "refused: it runs host code on the default stream, which a CUDA graph cannot capture.");

        static std::mutex calling;
        const std::lock_guard<std::mutex> guard(calling);
        if (auto error = admit()) return error;
        if (auto error = order(callers_, nullptr)) return error;
        const char* problem = entry(slots.data());
        const cudaError_t error = order(nullptr, callers_);  // Host code that fails may have queued some work.
        return problem ? fail(cudaErrorUnknown, problem) : error;
    }

  private:
    // Refuses a call for which the state that the first one left would be wrong.
    cudaError_t admit() {
        int device = 0;
        if (auto error = cudaGetDevice(&device)) return error;
        static const int first_device = device;
        static const Sizes first_statics = statics_;
        if (device != first_device)
            return fail(cudaErrorInvalidDevice, "refused: the host code first ran on another GPU, and may keep memory there.");
        if (statics_ != first_statics)
            return fail(cudaErrorInvalidValue, "refused: a static input has another address or shape than in the first call.");
        return cudaSuccess;
    }

    // Makes the later work of `second` wait for the earlier work of `first`.
    static cudaError_t order(cudaStream_t first, cudaStream_t second) {
        if (first == second) return cudaSuccess;
        cudaEvent_t event = nullptr;
        if (auto error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming)) return error;
        cudaError_t error = cudaEventRecord(event, first);
        if (!error) error = cudaStreamWaitEvent(second, event, 0);
        cudaEventDestroy(event);
        return error;
    }

    cudaError_t fail(cudaError_t error, const char* cause) {
        std::fprintf(stderr, "%s: %s\n", name_, cause);
        return error;
    }

    cudaStream_t callers_;
    const char* name_;
    Sizes statics_;
};

}  // namespace exported
}  // namespace
