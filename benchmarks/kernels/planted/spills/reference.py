import numpy as np


def reference(x: np.ndarray, w: np.ndarray, v: np.ndarray) -> dict[str, np.ndarray]:
    hidden = w.T.astype(np.float64) @ x
    return {"y": v @ np.maximum(hidden, 0, out=hidden)}
