"""Keeps the server process small. Its workers do the computing, and are not affected."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_M_ARENA_MAX = -8


@contextlib.contextmanager
def without_blas_threads() -> Iterator[None]:
    """Importing NumPy otherwise starts a thread for each core, and the server does no linear algebra."""
    before = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_BLAS_THREADS]
        else:
            os.environ[_BLAS_THREADS] = before


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, each of which keeps the most that it ever held."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
