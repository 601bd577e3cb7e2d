import numpy as np


def reference(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"total": x.sum(dtype=np.float64, keepdims=True)}
