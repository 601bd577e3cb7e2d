import numpy as np

RADIUS = 4


def reference(image: np.ndarray, height: int, width: int, sigma: float) -> dict[str, np.ndarray]:
    weights = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / sigma) ** 2)
    weights /= weights.sum()
    padded = np.pad(image.astype(np.float64), RADIUS)
    across = sum(weight * padded[:, i : i + width] for i, weight in enumerate(weights))
    return {"blurred": sum(weight * across[i : i + height] for i, weight in enumerate(weights))}
