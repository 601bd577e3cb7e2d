import numpy as np


def reference(blocks, v, z, p_bias, p_negate, p_gain, p_weights_0, p_weights_1):
    sums = blocks["scale"].astype(np.float64) * (blocks["q"] * v.astype(np.float64)).sum(axis=-1)
    return (-1 if p_negate else 1) * p_gain * (p_weights_0 * sums + p_weights_1 * p_bias) * z.conj()
