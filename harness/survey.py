"""Measures how far a draft task's baseline is from its reference, before any tolerance is fixed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.artifact import Artifact
from harness.buffers import Buffer, ValueSet
from harness.compare import find_mismatch, in_float64, tolerance_used
from harness.errors import TaskError
from harness.frozen import Frozen
from harness.gates import run_gates
from harness.oracle import Oracle
from harness.runner import Contender, Failed, Runner
from harness.select import Station
from harness.task import Case, Task
from harness.task.python_reference import PythonReference

if TYPE_CHECKING:
    from harness.dtypes import Array


class Deviation(Frozen):
    """One output's, over all draws."""

    scale: float
    """The root mean square of the right answers."""
    excess: float
    """The largest error beyond half of `rtol`'s share. Infinite where rounding cannot explain it."""
    largest: float
    tolerance_used: float
    example: str


class Surveyed(Frozen):
    outputs: dict[str, Deviation] = {}  # noqa: RUF012 (pydantic copies defaults)
    problem: str | None = None
    needs_gpu: bool = False


@dataclass(frozen=True)
class Survey:
    task: Task
    case: Case
    baseline: Contender | None
    """None where it cannot run here. A PyTorch reference in the buffers' own types then stands in for it."""
    reference: Artifact | None

    def run(self, station: Station) -> Surveyed:
        runner, case = Runner(station.device, self.task), self.case
        oracle = Oracle(runner, station.pulse, self.reference)
        found: dict[str, list[Deviation]] = {b.name: [] for b in case.buffers if b.is_written}
        try:
            for _ in range(1 if runner.is_exact else 3):
                values = oracle.draw(case)
                got = self._answer(runner, oracle, values)
                for buffer in (b for b in case.buffers if b.is_written):
                    found[buffer.name].append(
                        deviation(buffer, got[buffer.name], values.expected[buffer.name])
                    )
        except Failed as failed:
            file = self.task.reference_name if failed.side == "reference" else self.task.baseline_name
            is_beyond = runner.is_exact and failed.failure.status in ("unsupported", "timeout")
            return Surveyed(problem=f"{file}: {failed.failure.message}", needs_gpu=is_beyond)
        except TaskError as error:
            return Surveyed(problem=str(error))
        return Surveyed(outputs={name: _worst(draws) for name, draws in found.items()})

    def _answer(self, runner: Runner, oracle: Oracle, values: ValueSet) -> dict[str, Array]:
        if self.baseline is None:
            narrow = self.task.model_copy(update={"reference_takes": "torch"})
            return PythonReference(narrow).outputs(self.case, values.inputs)
        if isinstance(self.baseline, Artifact) and not runner.is_exact:
            program = runner.program(self.baseline, self.case, "baseline")
            failure, _ = run_gates(
                runner, self.case, program, [ValueSet(f"{values.key}/inputs", values.inputs, {})]
            )
            if failure:
                raise Failed(self.case, failure, "baseline")
        return dict(oracle.outputs_of(self.baseline, "baseline", self.case, values))


def deviation(buffer: Buffer, got: Array, want: Array) -> Deviation:
    squares, count, excess, largest = 0.0, 0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for _, g, w in in_float64(got, want):
            is_same = (g == w) | (np.isnan(g) & np.isnan(w))
            errors = np.where(is_same, 0.0, np.nan_to_num(np.abs(g - w), nan=math.inf, posinf=math.inf))
            finite = np.where(np.isfinite(w), w, 0.0)
            squares, count = squares + float(finite @ finite), count + w.size
            excess = max(excess, float((errors - buffer.rtol / 2 * np.abs(finite)).max()))
            largest = max(largest, float(errors.max()))
    used = tolerance_used(buffer, got, want)
    # The example is one of the worst elements, not merely the first that differs.
    wrong = find_mismatch(buffer.model_copy(update={"atol": min(excess / 4, 1e300)}), got, want)
    return Deviation(
        scale=math.sqrt(squares / count),
        excess=excess if buffer.element.is_float else used,
        largest=largest,
        tolerance_used=used,
        example=f"{buffer.name}{list(wrong.first_index)} is {wrong.got}, wanted {wrong.want}"
        if wrong
        else "",
    )


def _worst(draws: list[Deviation]) -> Deviation:
    most = {field: max(getattr(each, field) for each in draws) for field in ("largest", "tolerance_used")}
    return max(draws, key=lambda each: each.excess).model_copy(update=most)
