from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("bihwrs,oirs->bohw", windows, w.astype(np.float64), optimize=True)
