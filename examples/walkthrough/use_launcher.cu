// Calls the exported launcher on the tensors that use_module.py saved.

#include <cmath>
#include <cstdio>
#include <fstream>
#include <vector>

#include "rmsnorm_launcher.h"

template <class T> std::vector<T> read(const char* name) {
    std::ifstream file(name, std::ios::binary | std::ios::ate);
    std::vector<T> values(file.tellg() / sizeof(T));
    file.seekg(0).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
}

__nv_bfloat16* upload(const std::vector<__nv_bfloat16>& values) {
    __nv_bfloat16* copy = nullptr;
    cudaMalloc(&copy, 2 * values.size());
    cudaMemcpy(copy, values.data(), 2 * values.size(), cudaMemcpyHostToDevice);
    return copy;
}

int main() {
    const auto x = read<__nv_bfloat16>("x.bin"), weight = read<__nv_bfloat16>("weight.bin");
    const auto wanted = read<float>("wanted.bin");
    std::vector<__nv_bfloat16> y(x.size());
    __nv_bfloat16* result = upload(y);

    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaError_t error = launch_rmsnorm(upload(x), upload(weight), result, x.size() / weight.size(), weight.size(), 1e-5f, stream);
    if (!error) error = cudaMemcpy(y.data(), result, 2 * y.size(), cudaMemcpyDeviceToHost);
    if (error) return std::puts(cudaGetErrorString(error)), 1;

    for (size_t i = 0; i < y.size(); ++i)
        if (!(std::fabs(float(y[i]) - wanted[i]) <= 2e-5f + 0.016f * std::fabs(wanted[i])))
            return std::printf("y[%zu] is %g, wanted %g\n", i, float(y[i]), wanted[i]), 1;
    std::puts("The launcher gives the reference's result.");
}
