"""How far a draft task's baseline is from its reference."""

from harness.model.frozen import Frozen


class Deviation(Frozen):
    """How far one output is from the reference, over all draws."""

    scale: float
    """The root mean square of the right answers."""
    excess: float
    """The largest error beyond the baseline's share of `rtol`. Infinite where rounding cannot explain it."""
    largest: float
    tolerance_used: float
    example: str
    peak: float = 0.0
    """The largest finite answer, in magnitude."""
    not_finite: float = 0.0
    """The share of the answers that are NaN or infinite."""
    has_nan: bool = False
    bias: float = 0.0
    """How far the errors lean one way, as a share of the tolerance."""
    sensitivity: float = 0.0
    """How far answers move, beyond `rtol`, when each input moves by one rounding. 0 unless asked for."""
    changed: float = 0.0
    """The share of an inout buffer's elements that the baseline changed."""
    cause: str = ""
    """Why the two may differ though the baseline is right, and what to do about it."""


class BaselineDeviations(Frozen):
    """Each output's deviation, or the reason why none could be measured."""

    outputs: dict[str, Deviation] = {}  # noqa: RUF012 (pydantic copies defaults)
    problem: str | None = None
    needs_gpu: bool = False
    is_fault: bool = False
    """Whether a kernel faulted, as one does on an index that is out of range."""
    work_s: tuple[float, ...] = ()
    """The simulator's work on each run."""
    is_slow: bool = False
    """Whether the simulator stopped a run at the limit that it was given."""
