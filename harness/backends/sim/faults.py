"""The three ways in which a simulated run ends early."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from harness.model.failure import Failure, FailureStatus


class Stop(Exception):
    """Ends a simulated run with a failure."""

    def __init__(self, status: FailureStatus, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(status=status, message=message, line=line)


class Unsupported(Stop):
    """Ends a run that needs something the simulator does not model. `what` is a noun phrase."""

    def __init__(self, what: str, line: int | None = None, advice: str = "") -> None:
        place = f" (line {line})" if line else ""
        message = f"The simulator cannot run {what}{place}: it needs a GPU. {advice}"
        super().__init__("unsupported", message.strip(), line)


class ThreadFault(Exception):
    """One thread's error. The scheduler that catches it adds the line, block and thread."""

    def __init__(self, lanes: ArrayLike, text: str) -> None:
        super().__init__(text)
        self.lanes = np.atleast_1d(lanes)
        """The lanes at fault. The text describes the first of them."""
        self.text = text


@contextlib.contextmanager
def stopping_on_gaps() -> Iterator[None]:
    """Turn any other exception into `Unsupported`: a gap in the simulator must never count against a kernel."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Stop:
        raise
    except Exception as error:
        raise Unsupported(f"this kernel ({type(error).__name__}: {str(error)[:200]})") from error
