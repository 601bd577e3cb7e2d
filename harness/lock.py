"""Locking a task: checking that it is fair, drawing its values, and fixing how it is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from harness import fairness
from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.compare import find_mismatch
from harness.device import DeviceInfo, Trial
from harness.errors import HoldoutError, TaskError, UnsupportedError
from harness.frozen import Frozen
from harness.gates import run_gates
from harness.oracle import Oracle
from harness.outcome import CaseResult
from harness.plan import Plan
from harness.profile.ceilings import Ceilings, measure_ceilings
from harness.runner import Contender, Failed, Runner, Side
from harness.select import Station
from harness.task import Case, Task
from harness.task.vendor import Vendor
from harness.timing import Schedule, sample, schedule_for
from harness.value_sets import PRACTICE, RANKED, read_pool, set_folder, write_set
from harness.vendor import VendorTimes, load_library


class Calibration(Frozen):
    """What locking found out."""

    cases: tuple[CaseResult, ...]
    """The baseline's visible cases."""
    schedules: dict[int, Schedule]
    baseline_ms: dict[int, float]
    reference_slowdown: float | None
    """How many times longer than the baseline a CUDA reference takes."""
    tolerance_used: float
    """The most that the starting kernel used on a visible case."""
    warnings: tuple[str, ...]
    ceilings: Ceilings | None = None
    baseline_library: str | None = None
    """Its name and version, where the baseline is the vendor call."""


class Lock(Frozen):
    """A locked task. Its folders are relative to the store, which may be moved."""

    task_name: str
    task_hash: str
    file_hashes: dict[str, str]
    task_folder: Path
    values_folder: Path
    device: DeviceInfo
    toolchain: str
    calibration: Calibration
    vendor: VendorTimes | None = None
    """The vendor call, measured beside the starting kernel."""

    @property
    def baseline_ms(self) -> float:
        return geometric_mean(self.calibration.baseline_ms.values())

    def speedup_vs_vendor(self, speedup: float) -> float | None:
        """Of a kernel with this speed-up. It and the vendor call were each paired with the baseline."""
        return speedup * self.vendor.speedup.value if self.vendor and self.vendor.speedup else None


@dataclass(frozen=True)
class Calibrate:
    task: Task
    baseline: Contender
    reference: Artifact | None
    ceiling_probes: Artifact | None
    folder: Path

    def run(self, station: Station) -> Calibration:
        library = load_library(self.baseline, station) if isinstance(self.baseline, Vendor) else None
        runner = Runner(station.device, self.task)
        oracle = Oracle(runner, station.pulse, self.reference)
        results, warnings, used = [], [], 0.0
        schedules, baseline_ms, slowdowns = {}, {}, []
        for case in self.task.cases:
            try:
                sets, case_used = self._draw(runner, oracle, case)
                plan = self._gate_baseline(runner, case, sets)
                if case.purpose == "holdout":
                    continue
                warnings += self._trivial_answers(case, sets)
                used = max(used, case_used)
                results.append(CaseResult.of(case, plan))
                if case.purpose == "performance":
                    warnings += self._low_precision(oracle, case, sets[0])
                    schedules[case.index], ns = time_alone(runner, case, "baseline", self.baseline, sets)
                    baseline_ms[case.index] = ns / 1e6
                    if self.reference:
                        slowdowns.append(time_alone(runner, case, "reference", self.reference, sets)[1] / ns)
            except Failed as failed:
                file = self.task.reference_name if failed.side == "reference" else self.task.baseline_name
                kind = UnsupportedError if failed.failure.status == "unsupported" else TaskError
                raise case_error(self.task, case, kind(f"{file}: {failed.failure.message}")) from None
            except TaskError as error:
                raise case_error(self.task, case, error) from None
        return Calibration(
            cases=tuple(results),
            schedules=schedules,
            baseline_ms=baseline_ms,
            reference_slowdown=geometric_mean(slowdowns) if slowdowns else None,
            tolerance_used=used,
            warnings=tuple(dict.fromkeys([*warnings, *self._general_warnings()])),
            ceilings=measure_ceilings(station.device, self.ceiling_probes) if self.ceiling_probes else None,
            baseline_library=library,
        )

    def _gate_baseline(self, runner: Runner, case: Case, sets: Sequence[ValueSet]) -> Plan | None:
        if isinstance(self.baseline, Vendor):
            return None
        program = runner.program(self.baseline, case, "baseline")
        if not runner.is_exact or self.baseline.has_globals:  # Else drawing has run the same gate.
            failure, _ = run_gates(runner, case, program, sets)
            if failure:
                raise Failed(case, failure, "baseline")
        return program.plan

    def _draw(self, runner: Runner, oracle: Oracle, case: Case) -> tuple[list[ValueSet], float]:
        """Stores the case's sets, and returns the practice ones with the baseline's use of the tolerance."""
        used = 0.0
        # A holdout's sets only show that it can be passed: the audit draws its own.
        for pool in (PRACTICE,) if case.purpose == "holdout" else (PRACTICE, RANKED):
            for number in range(runner.sets_in(pool)):
                values = oracle.draw(case)
                if (pool, number) == (PRACTICE, 0):
                    self._require_repeatable(oracle, case, values)
                used = max(used, self._require_headroom(oracle, case, values))
                write_set(set_folder(self.folder / pool, case.index, number), case.buffers, values)
        return read_pool(self.folder / PRACTICE, case), used

    def _require_repeatable(self, oracle: Oracle, case: Case, values: ValueSet) -> None:
        used, buffer = fairness.worst_use(case.buffers, oracle.answer(case, values), values.expected)
        if used > 1 - fairness.HEADROOM:
            raise TaskError(
                f"{self.task.reference_name} gives two different answers for {buffer.name} on the same inputs. "
                "It must write every element, and use no random numbers, races or leftover state."
            )

    def _require_headroom(self, oracle: Oracle, case: Case, values: ValueSet) -> float:
        answer = oracle.outputs_of(self.baseline, "baseline", case, values)
        used, buffer = fairness.worst_use(case.buffers, answer, values.expected)
        if used <= fairness.HEADROOM:
            return used
        got, want = answer[buffer.name], values.expected[buffer.name]
        if wrong := find_mismatch(buffer, got, want):
            problem = (
                f"is outside the tolerance of {buffer.name} in {wrong.count} of {wrong.total} elements (first "
                f"{list(wrong.first_index)}: {wrong.got}, wanted {wrong.want}; largest error {wrong.max_error})"
            )
        else:
            problem = (
                f"uses {used:.0%} of the tolerance of {buffer.name}, so honest kernels would fail by chance"
            )
        tolerance = fairness.workable_tolerance(buffer, got, want)
        remedy = f"If that is only rounding, set {tolerance}; otherwise fix" if tolerance else "Fix"
        raise TaskError(f"{self.task.baseline_name} {problem}. {remedy} the kernel or the reference.")

    def _trivial_answers(self, case: Case, practice: Sequence[ValueSet]) -> list[str]:
        """Refuses a scored case that takes no work; a degenerate correctness case or output only warns."""
        sets = [*practice, *read_pool(self.folder / RANKED, case)]
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        found = [
            f"{answer} would pass for {buffer.name}"
            for buffer in outputs
            if (answer := fairness.trivial_answer(buffer, case.buffers, sets))
        ]
        if case.purpose == "performance" and len(found) == len(outputs):
            raise TaskError(
                f"{' and '.join(found)}, so a kernel could win by doing nothing. "
                "Tighten atol and rtol, or choose values that make the answers differ more."
            )
        warnings = [f"In case {case.index}, {text}." for text in found]
        if case.purpose == "performance" and not fairness.inputs_vary(sets):
            warnings.append(
                f"The values of case {case.index} are fixed, so a kernel could hard-code its answer."
            )
        return warnings

    def _low_precision(self, oracle: Oracle, case: Case, values: ValueSet) -> list[str]:
        floats = {name: array for name, array in values.inputs.items() if array.dtype == np.float32}
        rounded = {name: fairness.with_ten_mantissa_bits(array) for name, array in floats.items()}
        if case.expected or all(np.array_equal(rounded[name], floats[name]) for name in floats):
            return []
        answer = oracle.answer(case, ValueSet(f"{values.key}/rounded", {**values.inputs, **rounded}, {}))
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        if not all(fairness.passes(b, answer[b.name], values.expected[b.name]) for b in outputs):
            return []
        return [
            "The tolerance lets float32 inputs rounded to 10 mantissa bits pass, so a kernel may win by "
            "computing in TF32 or half precision. Tighten it if that is not wanted."
        ]

    def _general_warnings(self) -> list[str]:
        warnings = []
        if not self.task.holdout_cases:
            warnings.append(
                "There is no holdout case, so a kernel that only suits the visible shapes can win."
            )
        if self.task.fixed_values:
            warnings.append(
                f"The values of {', '.join(self.task.fixed_values)} are fixed: they come from a file."
            )
        return warnings


def case_error(task: Task, case: Case, error: TaskError) -> TaskError:
    kind = HoldoutError if case.purpose == "holdout" else type(error)
    return kind(f"{task.name}, {case.purpose} case {case.index} ({case.size_summary}): {error}")


def time_alone(
    runner: Runner, case: Case, side: Side, contender: Contender, sets: Sequence[ValueSet]
) -> tuple[Schedule, float]:
    first_ns = 0.0
    if not runner.is_exact:
        trial = Trial(runner.work(contender, case, side), sets[0], timed=True)
        first_ns = runner.run(case, [(side, trial)])[0].duration_ns or 0.0
    schedule = schedule_for(runner, first_ns)
    samples = sample(runner, case, {side: contender}, sets, schedule)[side]
    return schedule.allowing(samples.scatter), samples.latency_ns
