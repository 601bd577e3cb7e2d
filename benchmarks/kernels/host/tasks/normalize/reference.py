from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any]) -> NDArray[Any]:
    return x.astype(np.float64) / np.abs(x).max()
