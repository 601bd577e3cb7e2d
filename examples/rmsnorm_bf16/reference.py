import numpy as np


def reference(x: np.ndarray, weight: np.ndarray, cols: int, eps: float) -> dict[str, np.ndarray]:
    y = x.astype(np.float64)
    mean_square = np.einsum("ij,ij->i", y, y) / cols
    y /= np.sqrt(mean_square + eps)[:, None]
    y *= weight.astype(np.float64)
    return {"y": y}
