"""What locking changed in a task whose reference runs on the device, so that it can judge kernels."""

from harness.model.frozen import Frozen


class Rescale(Frozen):
    """A change to a float input's values, made after they are drawn."""

    is_centred: bool = False
    """Whether values that are never negative are lowered by half of the largest."""
    factor: float = 1.0
    spread: float = 0.0
    """Each element is multiplied by a factor of its own, exp(normal(0, spread))."""

    def __str__(self) -> str:
        steps = ["centred on 0"] * self.is_centred + [f"multiplied by {self.factor:g}"] * (self.factor != 1)
        steps += [f"multiplied element by element by exp(normal(0, {self.spread:g}))"] * bool(self.spread)
        return " and ".join(steps)


class CaseRepair(Frozen):
    """How one case differs from task.toml."""

    tolerances: dict[str, tuple[float, float]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The new atol and rtol, by output."""
    rescaled: dict[str, Rescale] = {}  # noqa: RUF012
    in_own_types: bool = False
    """Whether the reference runs in the buffers' own types, as it cannot in float64."""
    is_left_out: bool = False


class Repairs(Frozen):
    """The contents of repairs.json, in a task's locked copy."""

    cases: dict[int, CaseRepair]
    notes: tuple[str, ...]
    """What changed and why, for the agent and the evidence. They give no figure of a holdout."""
