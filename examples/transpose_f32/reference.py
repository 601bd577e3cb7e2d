import numpy as np


def reference(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"y": x.T}
