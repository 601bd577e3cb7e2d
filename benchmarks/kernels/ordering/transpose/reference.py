from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"y": np.ascontiguousarray(x.T, np.float64)}
