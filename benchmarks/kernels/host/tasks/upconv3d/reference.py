from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], w: NDArray[Any], channels: int, side: int) -> NDArray[Any]:
    y = np.zeros((1, channels, *[2 * side + 1] * 3))
    for tap in np.ndindex(3, 3, 3):
        places = [slice(first, first + 2 * side, 2) for first in tap]
        y[:, :, *places] += np.einsum("bidhw,io->bodhw", x.astype(np.float64), w[:, :, *tap])
    return y[:, :, 1:-1, 1:-1, 1:-1]
