"""Chooses a draft's tolerances from the starting kernel's errors, and tells rounding from a bug."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.model.baseline_error import BaselineDeviations, Deviation
from harness.model.dtypes import ELEMENT_TYPES
from harness.sources import parse_expression
from harness.task import Case
from harness.task.numbers import finite_range, round_up
from kernel_mcp.drafting.draft import Draft, DraftCase

_ROOM = 4
_STRAY = 8
"""A proposed case with this many times the error of the author's own has met a bug, not rounding."""
_NEARLY_ALL, _ABOUT_HALF = 0.98, 0.6
_ROUNDING = (
    " If it is rounding after all, give atol. A reference that is not in float64 may be the inexact one."
)


@dataclass(frozen=True)
class _Precision:
    rtol: float
    """A little over one step of a narrow type. For the wide ones, room to sum in another order."""
    most: float
    """Of the answers' scale. A larger error is not rounding."""
    max_bias: float
    """For 16 bits, more than one rounding of a factor that all elements share, which is honest."""
    loose_rtol: float = 0.0
    """Four roundings of a narrow type, for a starting kernel that is not within one step itself."""
    least_atol: float = 0.0


_PRECISIONS = {
    "float64": _Precision(1e-12, 1e-7, 0.5),
    "float32": _Precision(1e-5, 1e-3, 0.5),
    "float16": _Precision(1.4e-3, 0.02, 0.45, 2e-3, 2e-7),
    "bfloat16": _Precision(1.1e-2, 0.1, 0.45, 1.6e-2),
    "float8_e4m3fn": _Precision(0.175, 0.5, 0.1, 0.25, 3e-3),
    "float8_e5m2": _Precision(0.35, 0.5, 0.1, 0.5, 3e-5),
}


@dataclass(frozen=True)
class Measured:
    """A case, and how far the starting kernel was from the reference on it."""

    case: Case
    found: BaselineDeviations


class Tolerances:
    """The tolerances of a draft's outputs, and of each proposed case."""

    def __init__(self, draft: Draft, atol: float | None, rtol: float | None) -> None:
        self._draft = draft
        self._first: Measured | None = None
        """The first of the author's cases that could be run."""
        self._floats = {
            name: _Output(draft, name, atol, rtol)
            for name, buffer in draft.buffers.items()
            if buffer.direction != "input" and draft.signature.pointers[name].dtype in _PRECISIONS
        }
        if atol is not None or rtol is not None:
            for case in draft.cases:
                case.tolerances = {}

    def fault(self, found: BaselineDeviations) -> str | None:
        """Say what is wrong, if the errors on one of the author's cases are more than rounding."""
        for name, deviation in found.outputs.items():
            output = self._floats.get(name)
            is_within_given = output and output.buffer.atol is not None and deviation.tolerance_used <= 1
            most = output.precision.most * deviation.scale if output else 0.0
            if deviation.excess > most and not is_within_given:
                return _differs(deviation)
        return found.problem

    def loosen(self, own: Sequence[Measured]) -> bool:
        """Allow four roundings in each narrow output that the starting kernel misses by over a step."""
        rough = [output for output in self._floats.values() if output.is_rough(own)]
        for output in rough:
            output.buffer.rtol = output.precision.loose_rtol
        return bool(rough)

    def settle(self, own: Sequence[Measured], scored: Case) -> None:
        """Choose what the author left open, from the errors on the author's cases or on a smaller one."""
        self._first = next((each for each in own if each.found.outputs), None)
        for output in self._floats.values():
            output.settle([each for each in own if each.found.outputs], scored)

    def prepare(self, case: DraftCase, *, is_extreme: bool) -> None:
        """Give a case with other values the `rtol` that they need."""
        rtols = {name: output.rtol_for_other_values(is_extreme) for name, output in self._floats.items()}
        case.tolerances = {n: {"rtol": rtol} for n, rtol in rtols.items() if rtol != self._floats[n].rtol}

    def fit(
        self, case: DraftCase, probe: Measured, usual: Measured | None, *, is_extreme: bool
    ) -> str | None:
        """Give a proposed case the `atol` that it needs, or say why it is no fair case.

        `usual` is the same sizes with the task's usual values, for a case that has others.
        """
        for name, deviation in probe.found.outputs.items():
            if name not in self._floats and deviation.excess:
                return _differs(deviation)
        if not usual and (unfinished := self._left_unfinished(probe)):
            return (
                f"The starting kernel leaves much of {unfinished} as it was, which it does not at your sizes."
            )
        for name, output in self._floats.items():
            atol = output.atol_for(probe, usual, is_extreme)
            if problem := output.problem(probe, usual, atol):
                return problem
            if atol > 1.5 * output.atol:
                case.tolerances[name] = {"atol": _tidy(atol)} | case.tolerances.get(name, {})
        return probe.found.problem

    def _left_unfinished(self, probe: Measured) -> str | None:
        """Return an inout buffer that has outgrown the kernel. A reference of the same code agrees with it."""
        if not (self._first and self._draft.has_narrow_reference):
            return None
        for usual, grown in zip(self._first.case.buffers, probe.case.buffers, strict=True):
            before, now = (each.found.outputs.get(usual.name) for each in (self._first, probe))
            is_longer = any(a > b for a, b in zip(grown.as_seen.shape, usual.as_seen.shape, strict=True))
            if is_longer and before and now and before.changed > _NEARLY_ALL and now.changed < _ABOUT_HALF:
                return usual.name
        return None


class _Output:
    """The tolerance of one float output."""

    def __init__(self, draft: Draft, name: str, atol: float | None, rtol: float | None) -> None:
        self._draft, self._name = draft, name
        self._element = ELEMENT_TYPES[draft.signature.pointers[name].dtype]
        self.buffer, self.precision = draft.buffers[name], _PRECISIONS[self._element.name]
        self._is_narrow = self._element.size < 4
        self._arithmetic = _PRECISIONS["float32"] if self._is_narrow else self.precision
        """Narrow floats are summed in float32."""
        self._rounding = 2.0 ** (-53 if self._element.size == 8 else -24)
        self._is_given = any(each is not None for each in (atol, rtol, self.buffer.atol))
        self.buffer.atol = self.buffer.atol if atol is None else atol
        self.buffer.rtol = next(r for r in (rtol, self.buffer.rtol, self.precision.rtol) if r is not None)
        self._own: Deviation | None = None
        self._own_need, self._scored_terms, self._longest_axis = 0.0, 1, 1
        self._rounded_up_by = 1.0
        """What a proposed `atol` gained by being made a round number. A case's own must not gain it twice."""

    @property
    def atol(self) -> float:
        return self.buffer.atol or 0.0

    @property
    def rtol(self) -> float:
        return self.buffer.rtol or 0.0

    def is_rough(self, own: Sequence[Measured]) -> bool:
        found = (each.found.outputs[self._name] for each in own if each.found.outputs)
        is_open = self._is_narrow and not self._is_given
        return is_open and any(_relative(deviation) > self.rtol / 10 for deviation in found)

    def settle(self, own: Sequence[Measured], scored: Case) -> None:
        found = [each.found.outputs[self._name] for each in own]
        self._own = found[0] if found else None
        self._scored_terms = self._terms(scored)
        self._longest_axis = max(axis for buffer in scored.buffers for axis in buffer.as_seen.shape)
        # Where only a smaller case could be run, the scored one has longer sums.
        longer = max(
            1, self._scored_terms / max(map(self._terms, (each.case for each in own)), default=math.inf)
        )
        scale = found[0].scale * math.sqrt(longer) if found else 1.0
        needs = [self._floor(scored) * scale, *(_ROOM * longer * deviation.excess for deviation in found)]
        proposed = _tidy(needed := max(self.precision.least_atol, *needs))
        self._own_need = max([proposed, *map(self._need, own[:1])])
        leans = any(deviation.bias > self.precision.max_bias / 2 for deviation in found)
        # The author's tolerance for a wide type may be meant for TF32 or the like, whose errors do lean.
        if not leans and (self._is_narrow or not self._is_given):
            self.buffer.max_bias = self.precision.max_bias
        if self.buffer.atol is None:
            self.buffer.atol, self._rounded_up_by = proposed, proposed / needed if needed else 1.0
            self._draft.notes.append(
                f"Proposed for {self._name}: atol = {proposed:g}, rtol = {self.rtol:g}. {self._basis()}"
            )

    def _basis(self) -> str:
        if not (own := self._own):
            return "Nothing could be measured here, so that is a guess."
        basis = f"The baseline's largest error is {own.largest:.2g}, on answers of about {own.scale:.2g}."
        if _relative(own) > self.precision.most / 10:
            basis += " That is a lot for rounding: make sure that it and the reference compute the same."
        return basis

    def rtol_for_other_values(self, is_extreme: bool) -> float:
        # A narrow reference that adds terms of one sign, one by one, may lose a rounding at each.
        drift = min(self._scored_terms * self._rounding, 0.25) * self._draft.has_narrow_reference
        needed = max(drift, self._arithmetic.most * is_extreme)
        return _tidy(needed) if needed > self.rtol else self.rtol

    def atol_for(self, probe: Measured, usual: Measured | None, is_extreme: bool) -> float:
        """Return the task's `atol`, grown as much as the case's answers or their rounding errors have."""
        if not probe.found.outputs:
            return self.atol * max(1, self._terms(probe.case) / self._scored_terms)
        usual_need = (
            self._rounded_up_by * self._need(usual) if usual and usual.found.outputs else self._own_need
        )
        atol = self.atol * max(1, self._need(probe) / usual_need) if usual_need else self.atol
        # Extreme values are there to show overflow and cancellation, and make honest errors larger too.
        coarse = self._arithmetic.most * self._at_scored_size(probe, usual, "scale") * is_extreme
        return max(atol, coarse)

    def problem(self, probe: Measured, usual: Measured | None, atol: float) -> str | None:
        if not (deviation := probe.found.outputs.get(self._name)):
            return None
        own = self._own or deviation
        if deviation.not_finite and not own.not_finite and not self._follows_a_mask(probe):
            return f"Some answers in {self._name} are NaN or infinite."
        largest = finite_range(self._element)[1]
        if usual and self._element.size > 1 and self._at_scored_size(probe, usual, "peak") > largest / 4:
            return f"The answers in {self._name} come close to overflowing."
        rounding = max(self._spread(probe), _relative(own) * deviation.scale)
        most = min(_STRAY * rounding, self.precision.most * deviation.scale, atol / 2)
        leans = deviation.bias > 0.6 * (self.buffer.max_bias or math.inf)
        return _differs(deviation) if leans or deviation.excess > max(most, self.atol / 2) else None

    def _follows_a_mask(self, probe: Measured) -> bool:
        """Return whether a reduction over masked values has some infinite answers, as a maximum or a loss may."""
        case, deviation = probe.case, probe.found.outputs[self._name]
        counts = {buffer.name: buffer.count for buffer in case.buffers}
        masked = [name for name, values in case.values.items() if values.kind == "normal_or_minus_inf"]
        is_reduction = any(counts[name] > counts[self._name] for name in masked)
        return is_reduction and deviation.not_finite < 0.5 and not deviation.has_nan

    def _at_scored_size(self, probe: Measured, usual: Measured | None, figure: str) -> float:
        """Estimate a figure for the probe's values at the scored sizes, where the audit also uses them."""
        value: float = getattr(probe.found.outputs[self._name], figure)
        small = getattr(usual.found.outputs.get(self._name), figure, 0) if usual else 0
        return value * max(1, getattr(self._own, figure, 0) / small) if small else value

    def _need(self, measured: Measured) -> float:
        return max(self._spread(measured), _ROOM * measured.found.outputs[self._name].excess)

    def _spread(self, measured: Measured) -> float:
        """Return how far apart two honest kernels may be, though the starting kernel shows no error."""
        deviation = measured.found.outputs[self._name]
        # A narrow reference's own error may hide in that of a starting kernel which sums in the same order.
        unseen = 2 if self._draft.has_narrow_reference else 1
        roundings = unseen * min(max(8, math.sqrt(self._longest_axis)), 128)
        return max(self._floor(measured.case) * deviation.scale, roundings * deviation.sensitivity)

    def _floor(self, case: Case) -> float:
        """Return the least `atol`, as a share of the answers' scale."""
        unseen = _ROOM * math.sqrt(self._terms(case)) * self._rounding * self._draft.has_narrow_reference
        return max(unseen, self._arithmetic.rtol if self._is_narrow else self.rtol or self.precision.rtol)

    def _terms(self, case: Case) -> int:
        """Estimate how many terms one element sums: an input's axes that the output lacks."""
        shapes = {name: buffer.shape for name, buffer in self._draft.buffers.items()}
        kept = {name for axis in shapes[self._name] for name in parse_expression(axis).names}
        return max(
            [1]
            + [
                math.prod(
                    size
                    for size, axis in zip(buffer.as_seen.shape, shapes[buffer.name], strict=False)
                    if not kept & parse_expression(axis).names and axis not in shapes[self._name]
                )
                for buffer in case.buffers
                if buffer.is_read
            ]
        )


def _tidy(tolerance: float) -> float:
    return float(f"{round_up(tolerance):.1g}")


def _relative(deviation: Deviation) -> float:
    return deviation.excess / deviation.scale if deviation.scale else math.inf if deviation.excess else 0.0


def _differs(deviation: Deviation) -> str:
    if deviation.cause:
        return f"The starting kernel differs from the reference: {deviation.example}. {deviation.cause}"
    remedy = _ROUNDING * (0 < _relative(deviation) < 0.1)
    return (
        f"The starting kernel differs from the reference by more than rounding: {deviation.example}.{remedy}"
    )
