from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any]) -> NDArray[Any]:
    return np.abs(np.fft.rfft(x.astype(np.float64)))
