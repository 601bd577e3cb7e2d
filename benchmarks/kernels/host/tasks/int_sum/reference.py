from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any]) -> NDArray[Any]:
    return x.sum(keepdims=True, dtype=np.int64)
