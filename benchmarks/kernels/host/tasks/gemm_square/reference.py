from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return a.astype(np.float64) @ b.astype(np.float64)
