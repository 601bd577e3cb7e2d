import numpy as np


def reference(gate: np.ndarray, up: np.ndarray) -> dict[str, np.ndarray]:
    gate = gate.astype(np.float64)
    return {"y": up * gate / (1 + np.exp(-gate))}
