import numpy as np


def reference(image: np.ndarray) -> dict[str, np.ndarray]:
    padded = np.pad(image.astype(np.float64), 1)
    # Each filter is a difference along one axis, smoothed by [1, 2, 1] along the other.
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return {"edges": np.sqrt(gx * gx + gy * gy)}
