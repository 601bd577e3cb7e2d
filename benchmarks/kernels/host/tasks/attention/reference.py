from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(q: NDArray[Any], k: NDArray[Any], v: NDArray[Any], tokens: int) -> NDArray[Any]:
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(2, 3) / 8
    weights = np.exp(scores) * np.tri(tokens)
    return weights / weights.sum(axis=3, keepdims=True) @ v.astype(np.float64)
