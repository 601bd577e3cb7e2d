import numpy as np


def reference(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"y": np.cumsum(x, dtype=np.int64)}
