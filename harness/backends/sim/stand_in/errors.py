"""The ways in which a call of the stand-in runtime fails."""

INVALID_VALUE, INVALID_CONFIGURATION, INVALID_PITCH, INVALID_SYMBOL, INVALID_DIRECTION = 1, 9, 12, 13, 21
INVALID_FUNCTION, INVALID_HANDLE, OUT_OF_RESOURCES, COOPERATIVE_TOO_LARGE = 98, 400, 701, 720


class CallFailed(Exception):
    """A call fails with one of the runtime's error codes. The text says more than CUDA's own would."""

    def __init__(self, code: int, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Unreplayable(Exception):
    """The host code uses something that no recording can hold. The text names it."""
