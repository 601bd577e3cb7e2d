"""Makes a seeded task's cases fit to judge kernels: it settles the reference's precision, tolerances and values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.backends.sharing import Errors, NoRoom, sample_of
from harness.check import fairness
from harness.check.reference import Reference
from harness.measure.runner import Contender, Runner
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import TaskError
from harness.model.repairs import CaseRepair, Repairs, Rescale
from harness.task import Case
from harness.task.numbers import round_up, spacing
from harness.task.repairs import repaired
from harness.task.shrinking import shrink_advice
from harness.task.value_sets import PRACTICE, RANKED

RESCALES = (
    Rescale(is_centred=True, factor=8),
    Rescale(is_centred=True),
    Rescale(factor=1 / 16),
    Rescale(is_centred=True, factor=1 / 16),
    Rescale(is_centred=True, factor=256),
    Rescale(spread=1),
    Rescale(spread=2),
    Rescale(is_centred=True, spread=2),
    Rescale(is_centred=True, spread=3),
    Rescale(is_centred=True, factor=16384),
)
"""The changes of values to try, in order. A factor for each element gives a sum or a mean a few large terms. One
factor for each draw would vary the answer too, but a kernel could then estimate it from part of its input."""
_RESCALED_KINDS = ("normal", "normal_or_minus_inf", "uniform")
_FLOAT64_SHARE = 0.8
"""The most of the device's memory that an answer in float64 may take. A candidate's own may lie beside it."""
_MOST_USED = 0.5
"""The share of a tolerance that the baseline may use before it is widened."""
_ROOM, _WIDE_ROOM = 4, 16
"""How many times the baseline's error a widened tolerance allows, and one that is tightened or hidden."""
_RTOL_FACTORS = (1, 10, 100)
_MOST_RTOL = 0.1
_CLEARANCE = 4
"""A repair must reject the answers that take no work even at this many times its tolerance."""
_HIDDEN_NOTE = (
    "The hidden cases' tolerances follow the size of their answers, and allow 16 times the baseline's error."
)


@dataclass(frozen=True)
class _Fit:
    """A case with its tolerances fitted to some value sets."""

    case: Case
    sets: list[ValueSet]
    reasons: list[str]
    trivial: dict[str, str]
    """By output, what would still pass for it."""

    @property
    def is_fair(self) -> bool:
        return len(self.trivial) < sum(buffer.is_written for buffer in self.case.buffers)


class Repairer:
    """Settles a task's cases one at a time, and keeps the record of what it changed."""

    def __init__(self, runner: Runner, reference: Reference, baseline: Contender) -> None:
        assert runner.seeded
        self._runner, self._seeded, self._task = runner, runner.seeded, runner.task
        self._reference, self._baseline = reference, baseline
        self._cases: dict[int, CaseRepair] = {}
        self._notes: list[str] = []
        self._errors: dict[str, dict[str, Errors]] = {}
        """The baseline's, by value set and output."""
        self._uses: dict[tuple[str, tuple[Buffer, ...]], float] = {}

    @property
    def repairs(self) -> Repairs | None:
        return Repairs(cases=self._cases, notes=tuple(dict.fromkeys(self._notes))) if self._cases else None

    def settle(self, stated: Case) -> Case:
        """Return the case as it is to be locked. The reference then draws the sets that it was fitted to."""
        if self._task.repairs:
            return stated
        case, first = self._with_precision(stated)
        self._seeded.require_redrawable(first)
        fit = self._repaired(case, first) if self._task.may_repair and not case.is_empty else None
        case = fit.case if fit else case
        self._reference.draw_next(fit.sets if fit else [first])
        repair = CaseRepair(
            tolerances={
                new.name: (new.atol, new.rtol)
                for new, old in zip(case.buffers, stated.buffers, strict=True)
                if new != old
            },
            rescaled={name: values.rescale for name, values in case.values.items() if values.rescale},
            in_own_types=case.in_own_types,
        )
        if repair != CaseRepair():
            self._cases[case.index] = repair
        if fit and (repair.tolerances or repair.rescaled):
            self._notes.append(
                _HIDDEN_NOTE if case.purpose == "holdout" else _note(stated, repair, fit.reasons)
            )
        return repaired(stated, repair)

    def known_use(self, case: Case, values: ValueSet) -> float | None:
        """Return the baseline's use of a case's tolerances on these values, if settling it has measured that."""
        has_bias_limit = any(buffer.max_bias < 1 for buffer in case.buffers)
        return None if has_bias_limit else self._uses.get((values.key, case.buffers))

    def leave_out(self, case: Case) -> bool:
        """Leave a holdout that cannot be passed out of the audit, if the task allows that."""
        if case.purpose != "holdout" or not self._task.may_repair or self._runner.device.lost:
            return False
        self._reference.draw_next([])
        self._cases[case.index] = CaseRepair(is_left_out=True)
        self._notes.append(
            f"Holdout case {case.index} is left out, as the baseline or the reference fails on it."
        )
        return True

    def _with_precision(self, case: Case) -> tuple[Case, ValueSet]:
        """Answer a first set, in float64 if the task asks for that and the reference can."""
        keeper, values = self._seeded.keeper, self._seeded.draw(case)
        keeper.hold(values.inputs.values())
        if self._task.reference_takes != "torch_float64":
            self._require_room(case, values)
            return case, values
        cause = "takes too much memory"
        try:
            keeper.hold(values.expected.values())
            if self._seeded.peak_bytes(case) <= _FLOAT64_SHARE * keeper.memory.capacity:
                return case, values
        except (NoRoom, TaskError) as error:
            cause = cause if _is_out_of_memory(error) else "fails"
        case = case.model_copy(update={"in_own_types": True})
        values = self._seeded.draw(case)
        self._require_room(case, values)
        which = "a hidden case" if case.purpose == "holdout" else f"case {case.index}"
        self._notes.append(
            f"In {which} the reference runs in the buffers' own types, as it {cause} in float64."
        )
        return case, values

    def _require_room(self, case: Case, values: ValueSet) -> None:
        try:
            self._seeded.keeper.hold(values.expected.values())
        except (NoRoom, TaskError) as error:
            if not _is_out_of_memory(error):
                raise
            advice = shrink_advice(self._task, case, case.nbytes * 3 // 4)
            raise TaskError(
                f"{self._task.reference_name} runs out of memory beside {case.nbytes / 1e9:.3g} GB of buffers. If "
                f"nothing else uses the device, try smaller ones. {advice}"
            ) from None

    def _repaired(self, case: Case, first: ValueSet) -> _Fit | None:
        """Return the mildest repair, or None where the usual checks should say what is wrong."""
        plain = self._fit_to_all(case, [first, self._seeded.draw(case)])
        if plain is None or plain.is_fair or case.purpose != "performance":
            return plain
        names = [
            buffer.name
            for buffer in case.buffers
            if buffer.is_read and not buffer.static and buffer.element.is_float
            if case.values[buffer.name].kind in _RESCALED_KINDS
        ]
        for change in RESCALES if names else ():
            rescaled = repaired(
                case, CaseRepair(rescaled=dict.fromkeys(names, change), in_own_types=case.in_own_types)
            )
            try:
                sets = [self._seeded.draw(rescaled) for _ in range(2)]
                fit = self._fit_to_all(rescaled, sets) if _is_promising(rescaled, sets, first) else None
            except TaskError:  # The reference cannot take such values.
                continue
            if fit and fit.is_fair:
                return _Fit(fit.case, fit.sets, [*_would_pass(plain.trivial), *fit.reasons], fit.trivial)
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        if not all(fairness.trivial_answer(buffer, case.buffers, plain.sets) for buffer in outputs):
            return plain  # Only some draws share an answer.
        tried = "rescaled inputs nor a" if names else "its inputs, which cannot be rescaled, nor a"
        raise TaskError(
            f"{' and '.join(_would_pass(plain.trivial))}, so a kernel could win by doing nothing. Neither {tried} "
            f"tighter tolerance repairs that: {_cause(outputs[0], plain)}. Change the problem, or its `values`."
        )

    def _fit_to_all(self, case: Case, sets: list[ValueSet]) -> _Fit | None:
        """Fit a case to its first sets and then, unless those show that it needs other values, to all of them."""
        fit = self._fit(case, sets)
        if fit is None or case.purpose == "holdout" or (case.purpose == "performance" and not fit.is_fair):
            return fit
        count = self._runner.sets_in(PRACTICE) + self._runner.sets_in(RANKED)
        return self._fit(case, [*sets, *(self._seeded.draw(case) for _ in range(count - len(sets)))])

    def _fit(self, case: Case, sets: list[ValueSet]) -> _Fit | None:
        """Fit each output's tolerance to the case's sets. Return None if no rounding explains the errors."""
        is_hidden = case.purpose == "holdout"
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        measured = [self._measure(case, values) for values in sets]
        buffers, reasons, trivial = {buffer.name: buffer for buffer in case.buffers}, [], {}
        for stated in outputs:
            errors = [each[stated.name] for each in measured]
            used, *excesses = np.max([(each.used, *each.excesses) for each in errors], axis=0)
            floors = dict(zip(_levels(stated), excesses, strict=True))
            sizes = _sizes(stated, sets)
            buffer: Buffer | None = stated
            if stated.element.is_float and (is_hidden or any(each.rescale for each in case.values.values())):
                scaled = stated.model_copy(
                    update={"atol": max(stated.atol, _rounded(stated.atol * _median(sizes)))}
                )
                buffer = _widened(scaled, floors, sizes, _WIDE_ROOM) or _widened(scaled, floors, sizes, _ROOM)
            elif used > _MOST_USED:
                if self._is_random(case, sets[0]):
                    return None
                buffer = _widened(stated, floors, sizes, _ROOM) if stated.element.is_float else None
                reasons.append(f"the baseline's own error in {stated.name} is {used:.2g} times the tolerance")
            if buffer is None:
                return None
            if answer := _trivial(buffer, case, sets, 1):
                tight = self._tightened(case, buffer, floors, sizes)
                if _trivial(tight, case, sets, _CLEARANCE):
                    trivial[buffer.name] = answer
                else:
                    reasons, buffer = [*reasons, *_would_pass({buffer.name: answer})], tight
            buffers[buffer.name] = buffer
        return _Fit(case.model_copy(update={"buffers": tuple(buffers.values())}), sets, reasons, trivial)

    def _is_random(self, case: Case, values: ValueSet) -> bool:
        """Return whether a second answer is outside the tolerance of the first. No wider one may hide that."""
        again = self._reference.answer_again(case, values)
        return fairness.worst_use(case.buffers, again, values.expected)[0] > 1

    def _measure(self, case: Case, values: ValueSet) -> dict[str, Errors]:
        if values.key not in self._errors:
            got = self._reference.baseline_answer(self._baseline, case, values)
            self._errors[values.key] = {
                b.name: self._seeded.keeper.errors(
                    b, got[b.name], values.expected[b.name], [rtol / room for rtol, room in _levels(b)]
                )
                for b in case.buffers
                if b.is_written
            }
            self._uses[values.key, case.buffers] = max(e.used for e in self._errors[values.key].values())
        return self._errors[values.key]

    def _tightened(self, case: Case, buffer: Buffer, floors: _Floors, sizes: np.ndarray) -> Buffer:
        """Return the buffer with atol scaled to the size of its answers, as far as rounding allows."""
        if not buffer.element.is_float:
            return buffer
        typical = _median(sizes)
        is_blind = case.in_own_types or self._task.reference_takes == "torch" or buffer.dtype == "float64"
        # Against a reference that rounds as it does, the baseline shows no error, and answers this small may be noise.
        if not typical or (is_blind and typical < 4 * spacing(buffer.element, 1.0)):
            return buffer
        least = max(_WIDE_ROOM * floors[buffer.rtol, _WIDE_ROOM], spacing(buffer.element, 0.0))
        return buffer.model_copy(
            update={"atol": min(buffer.atol, _rounded(max(buffer.atol * typical, least)))}
        )


_Floors = dict[tuple[float, int], float]
"""By rtol and room, the most by which the baseline's error exceeds rtol / room of the answer."""


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, NoRoom) or "OutOfMemory" in str(error)


def _levels(buffer: Buffer) -> list[tuple[float, int]]:
    if not buffer.element.is_float:
        return []
    rtols = dict.fromkeys(
        float(f"{buffer.rtol * factor:g}") if factor > 1 else buffer.rtol for factor in _RTOL_FACTORS
    )
    return [
        (rtol, room) for rtol in rtols if rtol <= max(_MOST_RTOL, buffer.rtol) for room in (_ROOM, _WIDE_ROOM)
    ]


def _widened(buffer: Buffer, floors: _Floors, sizes: np.ndarray, room: int) -> Buffer | None:
    """Return the buffer with `room` for the baseline's error, or None if that is too large to be rounding."""
    share = min(max(100 * buffer.rtol, 0.01), 0.1)
    peak = float(sizes.max(initial=0))
    root_mean_square = peak and peak * float(np.sqrt(np.mean(np.square(sizes / peak))))
    for size in (_median(sizes), root_mean_square):
        for (rtol, own_room), excess in floors.items():
            if own_room == room and room * excess <= max(buffer.atol, share * size):
                return buffer.model_copy(
                    update={"atol": max(buffer.atol, _rounded(room * excess)), "rtol": rtol}
                )
    return None


def _sizes(buffer: Buffer, sets: Sequence[ValueSet]) -> np.ndarray:
    """Return the magnitudes of a sample of an output's answers, less zeros and what is not finite."""
    sizes = np.abs(
        np.concatenate([sample_of(each.expected[buffer.name]) for each in sets]).astype(np.float64)
    )
    return np.asarray(sizes[np.isfinite(sizes) & (sizes > 0)])


def _rounded(value: float) -> float:
    """Round up to one digit, with no binary remainder for a reply to show."""
    return float(f"{round_up(value):g}")


def _median(sizes: np.ndarray) -> float:
    return float(np.median(sizes)) if sizes.size else 0.0


def _trivial(buffer: Buffer, case: Case, sets: Sequence[ValueSet], slack: int) -> str | None:
    """Describe what takes no work and passes `slack` times the tolerance: on all the sets, or from one to another."""
    loose = buffer.model_copy(update={"atol": slack * buffer.atol, "rtol": slack * buffer.rtol})
    first, *others = (each.expected[buffer.name] for each in sets)
    found = fairness.trivial_answer(loose, case.buffers, sets)
    if (
        not found
        and fairness.inputs_vary(sets)
        and any(fairness.passes(loose, first, each) for each in others)
    ):
        return "the answer for other values"
    return found


def _is_promising(case: Case, sets: Sequence[ValueSet], before: ValueSet) -> bool:
    """Return whether rescaled values could make a case fair, judging by its answers alone."""
    outputs = [buffer for buffer in case.buffers if buffer.is_written]
    shares = (
        [fairness.share_not_finite(each.expected[b.name]) for each in (sets[0], before)] for b in outputs
    )
    if any(now > then + 0.01 for now, then in shares):
        return False
    scaled = (b.model_copy(update={"atol": b.atol * min(1.0, _median(_sizes(b, sets)))}) for b in outputs)
    return not all(_trivial(buffer, case, sets, 1) for buffer in scaled)


def _would_pass(trivial: dict[str, str]) -> Iterator[str]:
    return (f"{answer} would pass for {name}" for name, answer in trivial.items())


def _cause(buffer: Buffer, fit: _Fit) -> str:
    samples = np.array([sample_of(each.expected[buffer.name]) for each in fit.sets], np.float64)
    if fit.trivial[buffer.name].startswith(("a copy", "leaving")):
        return f"{buffer.name} hardly differs from that input"
    if not np.isfinite(samples).any():
        return f"{buffer.name} is never finite"
    if not samples.any():
        return f"{buffer.name} is 0 whatever the inputs"
    with np.errstate(all="ignore"):
        moved, size = np.nanmax(np.abs(samples - samples[0])), np.nanmax(np.abs(samples))
    return (
        f"{buffer.name} reaches {size:.2g} and moves by {moved:.2g} between draws, which is too little beside "
        "rtol and the baseline's rounding"
    )


def _note(stated: Case, repair: CaseRepair, reasons: Sequence[str]) -> str:
    changes = [f"{name} is {change}" for name, change in repair.rescaled.items()]
    for buffer in stated.buffers:
        if buffer.name in repair.tolerances:
            atol, rtol = repair.tolerances[buffer.name]
            changes.append(
                f"{buffer.name} has atol {atol:g} and rtol {rtol:g}, in place of {buffer.atol:g} and {buffer.rtol:g}"
            )
    because = " and ".join(dict.fromkeys(reasons))
    return f"Case {stated.index} was repaired, because {because}. Now {'; '.join(changes)}."
