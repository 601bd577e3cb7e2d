"""What `tune` finds out about a kernel's variants."""

from collections.abc import Mapping

from harness.model.frozen import Frozen
from harness.model.outcome import Outcome


class Tried(Frozen):
    """One variant that a sweep tried: its parameter values and its result."""

    values: dict[str, str]
    outcome: Outcome
    latency_ms: float | None = None
    """The variant's time.

    It is rough unless the variant reached the final, and it flatters the winner, which was picked for this
    figure.
    """
    is_finalist: bool = False


class Sweep(Frozen):
    """The result of tuning: every variant tried, and the winner."""

    tried: tuple[Tried, ...]
    """The winner first, then the rest by time, then those that failed."""
    source: str | None
    """The winning variant's source."""
    outcome: Outcome
    """The winner's new measurement, with the original as its rival. Its `busy_s` is the whole sweep's."""
    original_failure: Outcome | None = None
    """Set if the original failed a check beside the winner, which was then measured without it."""


def describe_values(values: Mapping[str, str]) -> str:
    """Format a variant's parameter values, as in `TILE=32 UNROLL=4`."""
    return " ".join(f"{name}={value}" for name, value in values.items())
