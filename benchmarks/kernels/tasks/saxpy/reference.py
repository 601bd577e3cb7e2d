from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], y: NDArray[Any], alpha: float, n: int) -> dict[str, NDArray[Any]]:
    return {"y": alpha * x.astype(np.float64) + y}
