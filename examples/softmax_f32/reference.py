import numpy as np


def reference(x: np.ndarray) -> dict[str, np.ndarray]:
    y = np.subtract(x, x.max(axis=1, keepdims=True), dtype=np.float64)
    np.exp(y, out=y)
    y /= y.sum(axis=1, keepdims=True)
    return {"y": y}
