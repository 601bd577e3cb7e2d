// task: cubic
// unusual: Is a header, a file with the kernel, and a main file.

// @file cubic.h
#pragma once

void queue_cubic(const float* x, float* y, int n);

// @file cubic.cu
#include "cubic.h"

__global__ void cubic(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((0.25f * x[i] + 0.5f) * x[i] - 2.0f) * x[i] + 1.0f;
}

void queue_cubic(const float* x, float* y, int n) { cubic<<<(n + 255) / 256, 256>>>(x, y, n); }

// @file main.cu
#include "cubic.h"

void launch(const float* x, float* y, int n) { queue_cubic(x, y, n); }
