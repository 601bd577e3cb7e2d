import numpy as np


def reference(a: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
    return {"c": np.add(a, b, dtype=np.float64)}
