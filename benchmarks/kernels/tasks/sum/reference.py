from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"total": x.astype(np.float64).sum(keepdims=True)}
