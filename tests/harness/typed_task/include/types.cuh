#pragma once
#include <cuda_fp16.h>
#include <cuComplex.h>
#include <stdint.h>

struct Block {
    __half scale;
    int8_t q[4];
};

struct Params {
    char negate;
    double gain;
    const float* bias;
    int2 size;
    float weights[2];
};

// One row of y = (weighted blocks + v + bias) * z, as complex numbers.
__global__ void one_row(Params p, const void* blocks, const float4* v, const cuFloatComplex* z, cuFloatComplex* y,
                        int2 span) {
    for (int i = span.x + threadIdx.x; i < span.y; i += blockDim.x) {
        const Block block = static_cast<const Block*>(blocks)[i];
        const float sum = block.q[0] * v[i].x + block.q[1] * v[i].y + block.q[2] * v[i].z + block.q[3] * v[i].w;
        const float value = p.weights[0] * __half2float(block.scale) * sum + p.weights[1] * p.bias[i];
        const float factor = float(p.gain) * (p.negate ? -value : value);
        y[i] = make_cuFloatComplex(factor * z[i].x, -factor * z[i].y);
    }
}
