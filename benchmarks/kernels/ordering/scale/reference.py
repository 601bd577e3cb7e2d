from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"y": 3.0 * x.astype(np.float64) + 1.0}
