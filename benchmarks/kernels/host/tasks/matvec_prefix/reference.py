from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(w: NDArray[Any], length: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    return w[:, : length[0]].astype(np.float64) @ x[: length[0]]
