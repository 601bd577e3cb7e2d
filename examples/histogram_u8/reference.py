import numpy as np

CHUNK = 1 << 18  # bincount widens its input to 64 bits, so it is given a piece at a time.


def reference(data: np.ndarray, n: int) -> dict[str, np.ndarray]:
    return {"counts": sum(np.bincount(data[i : i + CHUNK], minlength=256) for i in range(0, n, CHUNK))}
