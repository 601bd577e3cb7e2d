"""Measures how far a draft task's baseline is from its reference, before any tolerance is fixed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from harness.backends.compare import find_mismatch, in_float64, tolerance_used
from harness.backends.sharing import DeviceArray, Magnitudes
from harness.check.bias import bias_of
from harness.check.causes import RANDOM, cause_of_difference
from harness.check.fairness import share_not_finite
from harness.check.gates import run_gates
from harness.check.reference import Reference
from harness.measure.runner import Contender, Failed, Runner
from harness.model.artifact import Artifact
from harness.model.baseline_error import BaselineDeviations, Deviation
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import TaskError
from harness.task import Case, Task
from harness.task.python_reference import PythonReference
from harness.workers.context import WorkerContext

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_FEW_ELEMENTS = 64
_JUMP = 0.02
_LARGE_BYTES = 32 << 20
_NARROW_SHARE = 0.72
"""The part of a narrow type's `rtol` that a baseline may use: one step of the type, within `HEADROOM`."""


@dataclass(frozen=True)
class MeasureBaselineError:
    """Runs a draft's baseline and reference on new values for one case, and compares them."""

    task: Task
    case: Case
    baseline: Contender | None
    """None where it cannot run here. A PyTorch reference in the buffers' own types then stands in for it."""
    reference: Artifact | None
    with_sensitivity: bool = False
    most_work_s: float = math.inf

    def run(self, worker: WorkerContext) -> BaselineDeviations:
        # A stand-in for the baseline, and nudged inputs, are made on the host.
        is_seeded = self.task.is_seeded and self.baseline is not None and not self.with_sensitivity
        runner = Runner(worker.device, self.task.model_copy(update={"is_seeded": is_seeded}))
        runner.most_work_s = self.most_work_s
        with np.errstate(all="ignore"):  # Some cases are tried only to see whether the reference overflows.
            found = self._measure(worker, runner)
        is_slow = found.needs_gpu and max(runner.work_s, default=0) > self.most_work_s
        return found.model_copy(update={"work_s": tuple(runner.work_s), "is_slow": is_slow})

    def _measure(self, worker: WorkerContext, runner: Runner) -> BaselineDeviations:
        reference, case = Reference(runner, worker.heartbeat, self.reference), self.case
        found: dict[str, list[Deviation]] = {b.name: [] for b in case.buffers if b.is_written}
        try:
            for _ in range(self._draws(runner)):
                values = reference.draw(case)
                answers: list[Mapping[str, Array]] = [self._answer(runner, reference, values)]
                # A baseline that leaves out the same elements as a CUDA reference may agree with it by chance.
                answers += [reference.answer_again(case, values)] if self.reference else []
                for buffer, got in itertools.product((b for b in case.buffers if b.is_written), answers):
                    found[buffer.name].append(self._explained(buffer, got[buffer.name], reference, values))
            moves = self._sensitivity(reference, values) if self.with_sensitivity else {}
        except Failed as failed:
            file = self.task.reference_name if failed.side == "reference" else self.task.baseline_name
            is_beyond = not runner.traits.is_hardware and failed.failure.status in ("unsupported", "timeout")
            return BaselineDeviations(
                problem=f"{file}: {failed.failure.message}",
                needs_gpu=is_beyond,
                is_fault=failed.failure.status == "runtime_error",
            )
        except TaskError as error:
            return BaselineDeviations(problem=str(error))
        return BaselineDeviations(
            outputs={name: _pooled(draws, moves.get(name, 0.0)) for name, draws in found.items()}
        )

    def _explained(self, buffer: Buffer, got: Array, reference: Reference, values: ValueSet) -> Deviation:
        """Return an output's deviation, with its cause if it is large and one can be found."""
        want = values.expected[buffer.name]
        found = deviation(buffer, got, want)
        if buffer.is_read and isinstance(got, np.ndarray) and got.size and not self.task.is_seeded:
            before = np.asarray(values.inputs[buffer.name]).reshape(got.shape)
            found = found.model_copy(update={"changed": float(np.mean(got != before))})
        if found.excess <= _JUMP * found.scale * buffer.element.is_float:
            return found
        cause = "" if isinstance(want, DeviceArray) else cause_of_difference(got, want, values.inputs)
        if not cause and self.task.python_reference:
            again = reference.answer(self.case, values)[buffer.name]
            cause = RANDOM if deviation(buffer, again, want).excess > found.excess / 10 else ""
        return found.model_copy(update={"cause": cause})

    def _draws(self, runner: Runner) -> int:
        """Return how many sets to draw. One says little where a buffer has few elements."""
        if self.case.nbytes > _LARGE_BYTES:
            return 1
        is_few = any(buffer.count < _FEW_ELEMENTS for buffer in self.case.buffers)
        return 4 if runner.traits.is_hardware or (is_few and self.case.nbytes < 64 << 10) else 1

    def _sensitivity(self, reference: Reference, values: ValueSet) -> dict[str, float]:
        """Return how far each output moves when the wide float inputs each move by one rounding."""
        rng, inputs = np.random.default_rng(), dict(values.inputs)
        for name, array in values.inputs.items():
            # Whole numbers are exact in any order of operations, and may be ties.
            if array.dtype in (np.float32, np.float64) and (array != np.trunc(array)).any():
                inputs[name] = np.nextafter(
                    array, rng.choice(np.array([-np.inf, np.inf], array.dtype), array.shape)
                )
        if all(inputs[name] is values.inputs[name] for name in inputs):
            return {}
        moved = reference.answer(self.case, ValueSet(f"{values.key}/moved", inputs, {}))
        written = (buffer for buffer in self.case.buffers if buffer.is_written and buffer.count)
        return {b.name: _largest_move(b, moved[b.name], values.expected[b.name]) for b in written}

    def _answer(self, runner: Runner, reference: Reference, values: ValueSet) -> dict[str, Array]:
        if self.baseline is None:
            narrow = self.task.model_copy(update={"reference_takes": "torch"})
            return PythonReference(narrow).outputs(self.case, values.inputs)
        if isinstance(self.baseline, Artifact) and not runner.traits.checks_every_access:
            program = runner.program(self.baseline, self.case, "baseline", values)
            failure, _ = run_gates(
                runner, self.case, program, [ValueSet(f"{values.key}/inputs", values.inputs, {})]
            )
            if failure:
                raise Failed(self.case, failure, "baseline")
        return dict(reference.baseline_answer(self.baseline, self.case, values))


def deviation(buffer: Buffer, got: Array, want: Array) -> Deviation:
    """Measure how far one draw's output is from the reference's."""
    allowed = buffer.rtol * (_NARROW_SHARE if buffer.element.size < 4 else 0.5)
    measure = _measured_on_device if isinstance(want, DeviceArray) else _measured_on_host
    answers, excess, largest = measure(buffer, got, want, allowed)
    used = tolerance_used(buffer, got, want)
    # The example is one of the worst elements, not merely the first that differs.
    wrong = find_mismatch(buffer.model_copy(update={"atol": min(excess / 4, 1e300)}), got, want)
    return Deviation(
        scale=answers.scale,
        excess=excess if buffer.element.is_float else used,
        largest=largest,
        tolerance_used=used,
        example=f"{buffer.name}{list(wrong.first_index)} is {wrong.got}, wanted {wrong.want}"
        if wrong
        else "",
        peak=answers.peak,
        not_finite=share_not_finite(want),
        has_nan=answers.has_nan,
        bias=bias_of(buffer, got, want)[0] if buffer.element.is_float else 0.0,
    )


def _measured_on_host(
    buffer: Buffer, got: Array, want: Array, allowed: float
) -> tuple[Magnitudes, float, float]:
    """Return the answers' magnitudes, the largest error beyond an `allowed` share of its answer, and the largest."""
    squares, excess, largest, peak = 0.0, 0.0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for _, g, w in in_float64(got, want):
            is_same = (g == w) | (np.isnan(g) & np.isnan(w))
            errors = np.where(is_same, 0.0, np.nan_to_num(np.abs(g - w), nan=math.inf, posinf=math.inf))
            finite = np.where(np.isfinite(w), w, 0.0)
            squares, peak = squares + float(finite @ finite), max(peak, float(np.abs(finite).max()))
            excess = max(excess, float((errors - allowed * np.abs(finite)).max()))
            largest = max(largest, float(errors.max()))
    answers = Magnitudes(math.sqrt(squares / max(want.size, 1)), peak, bool(np.isnan(want).any()))
    return answers, excess, largest


def _measured_on_device(
    buffer: Buffer, got: Array, want: Array, allowed: float
) -> tuple[Magnitudes, float, float]:
    keeper = cast("DeviceArray", want).keeper
    every_element = buffer.model_copy(update={"max_mismatches": 0})
    # Whole numbers are only right or wrong.
    excess, largest = keeper.errors(every_element, got, want, (allowed, 0.0)).excesses or (0.0, 0.0)
    return keeper.magnitudes(want), excess, largest


def _largest_move(buffer: Buffer, moved: Array, before: Array) -> float:
    """Return the largest move beyond `rtol`. An element that jumps is at a threshold, and does not count."""
    with np.errstate(all="ignore"):
        sizes = np.abs(np.nan_to_num(before.astype(np.float64), posinf=0, neginf=0))
        moves = np.abs(moved.astype(np.float64) - before.astype(np.float64))
        is_smooth = moves < _JUMP * np.maximum(sizes, sizes.mean())
        return float((moves - buffer.rtol * sizes).max(initial=0, where=is_smooth))


def _pooled(draws: list[Deviation], sensitivity: float) -> Deviation:
    fields = ("largest", "tolerance_used", "peak", "not_finite", "has_nan", "bias", "changed")
    pooled = {field: max(getattr(each, field) for each in draws) for field in fields}
    pooled["scale"] = math.hypot(*(each.scale for each in draws)) / math.sqrt(len(draws))
    return max(draws, key=lambda each: each.excess).model_copy(update=pooled | {"sensitivity": sensitivity})
