// In place of PyTorch's current stream: an entry runs on the default one.
namespace c10::cuda {
struct CUDAStream {
    operator cudaStream_t() const { return {}; }
    cudaStream_t stream() const { return {}; }
};
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
}  // namespace c10::cuda
namespace at::cuda { using namespace c10::cuda; }
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0  // The entry's caller checks.
