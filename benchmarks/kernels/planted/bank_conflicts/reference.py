import numpy as np


def reference(a: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return {"d": (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T}
