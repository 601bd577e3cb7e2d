// Compiled once at start-up, so that NVRTC has loaded its own libraries before it is confined.
__global__ void warm_up(float* x) { x[threadIdx.x] = std::exp(x[0]); }
