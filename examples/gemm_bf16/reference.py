import numpy as np


def reference(a: np.ndarray, b: np.ndarray, **_: object) -> dict[str, np.ndarray]:
    return {"c": a.astype(np.float64) @ b.astype(np.float64).T}
