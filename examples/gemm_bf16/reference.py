import numpy as np


def reference(a: np.ndarray, b: np.ndarray, **_: object) -> dict[str, np.ndarray]:
    # A product of two bfloat16 values is exact in float32.
    return {"c": a.astype(np.float32) @ b.astype(np.float32).T}
