from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(a: NDArray[Any], b: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"c": a.astype(np.float64) + b}
