from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    return {"counts": np.bincount(x, minlength=256).astype(np.int32)}
