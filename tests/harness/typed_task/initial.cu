#include "types.cuh"

// @launch one_row<<<1, 16>>>(p, blocks, v, z, y, make_int2(0, p.size.x))
// @launch one_row<<<1, 16>>>(Params{p.negate, p.gain, p.bias + p.size.x, {p.size.x, 2}, {p.weights[0], p_weights_1}}, (const Block*)blocks + p.size.x, v + p.size.x, &z[p.size.x], (cuFloatComplex*)((char*)y + 8 * p.size.x), int2{0, p.size.x})
