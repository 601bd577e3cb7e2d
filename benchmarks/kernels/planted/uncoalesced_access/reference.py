import numpy as np


def reference(x: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> dict[str, np.ndarray]:
    return {"y": x.astype(np.float64) * scale + shift}
