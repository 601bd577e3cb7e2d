from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    value = x.astype(np.float64)
    total = np.zeros_like(value)
    for j in range(1, 65):
        total += value / (value + j)
    return {"y": total}
