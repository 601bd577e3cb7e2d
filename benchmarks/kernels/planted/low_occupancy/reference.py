import numpy as np


def reference(x: np.ndarray, window: int) -> dict[str, np.ndarray]:
    return {"y": np.convolve(x.astype(np.float64), np.full(window, 1 / window), "valid")}
