import numpy as np

ROWS = 128  # Queries at a time, so that most of the masked scores are never computed.


def reference(q: np.ndarray, k: np.ndarray, v: np.ndarray, heads: int, seq: int) -> dict[str, np.ndarray]:
    q, k, v = (array.astype(np.float64) for array in (q, k, v))
    q /= np.sqrt(q.shape[-1])
    o = np.empty_like(q)
    for first in range(0, seq, ROWS):
        end = min(first + ROWS, seq)
        is_future = np.arange(first, end) > np.arange(first, end)[:, None]
        for head in range(heads):
            scores = q[head, first:end] @ k[head, :end].T
            scores[:, first:][is_future] = -np.inf
            scores -= scores.max(axis=1, keepdims=True)
            weights = np.exp(scores, out=scores)
            o[head, first:end] = weights @ v[head, :end] / weights.sum(axis=1, keepdims=True)
    return {"o": o}
