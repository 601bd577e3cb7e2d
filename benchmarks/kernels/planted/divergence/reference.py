import numpy as np

RATES = (
    lambda y: y * (1 - y),
    lambda y: -y * y,
    lambda y: -y * y * y,
    lambda y: 1 - y * y,
    lambda y: y * (1 - y * y),
    lambda y: y * y * (1 - y),
    lambda y: y * (1 - y) * (y - 0.125),
    lambda y: (1 - y) * (1 - y),
)


def reference(start: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    ends = [start.astype(np.float64) for _ in RATES]
    for y, rate in zip(ends, RATES, strict=True):
        for _ in range(steps):
            y += rate(y) * (1 / steps)
    return {"end": np.stack(ends, axis=1)}
