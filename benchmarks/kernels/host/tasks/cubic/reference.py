from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any]) -> NDArray[Any]:
    return np.polyval([0.25, 0.5, -2, 1], x.astype(np.float64))
