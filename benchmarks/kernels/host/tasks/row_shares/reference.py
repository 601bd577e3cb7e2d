from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any]) -> NDArray[Any]:
    x = x.astype(np.float64)
    normal = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    sums = np.exp(np.sort(normal)).cumsum(axis=1)
    return sums / sums[:, -1:] * np.abs(x).mean(axis=1, keepdims=True)
