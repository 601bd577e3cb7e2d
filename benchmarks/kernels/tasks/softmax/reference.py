from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], rows: int, cols: int) -> dict[str, NDArray[Any]]:
    weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return {"y": weights / weights.sum(axis=1, keepdims=True)}
