from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], n: int) -> dict[str, NDArray[Any]]:
    mean = x.astype(np.float64)
    angle = mean
    for _ in range(140):  # 0.75 ** 140 is below float64's precision.
        angle = mean + 0.75 * np.sin(angle)
    return {"y": angle}
