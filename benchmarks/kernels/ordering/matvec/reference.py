from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(a: NDArray[Any], x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"y": a.astype(np.float64) @ x.astype(np.float64)}
