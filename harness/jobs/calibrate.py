"""The job behind locking a task: it checks fairness, draws the values, and fixes how they are measured."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from harness.backends.compare import find_mismatch, tolerance_used
from harness.backends.sharing import sample_of
from harness.check import fairness
from harness.check.audit_checks import MOST_DRAWS, needs_one_set
from harness.check.gates import require_gates
from harness.check.reference import Reference
from harness.check.repair import Repairer
from harness.jobs.vendor import load_library
from harness.measure.runner import Contender, Failed, Runner, Side
from harness.measure.timing import choose_schedule, sample
from harness.model.artifact import Artifact
from harness.model.buffers import HEADROOM, ValueSet
from harness.model.errors import TaskError, UnsupportedError
from harness.model.locked_task import Calibration, Schedule
from harness.model.plan import Plan
from harness.profile.ceilings import measure_ceilings
from harness.task import Case, Task
from harness.task.coverage import unreached_ends
from harness.task.model import case_error
from harness.task.value_sets import PRACTICE, RANKED
from harness.task.vendor import Vendor
from harness.workers.context import WorkerContext

_MOST_NOT_FINITE = 0.25


@dataclass(frozen=True)
class Calibrate:
    """Checks that a task is fair, stores its value sets in `folder`, and times its baseline."""

    task: Task
    baseline: Contender
    reference: Artifact | None
    ceiling_probes: Artifact | None
    folder: Path

    def run(self, worker: WorkerContext) -> Calibration:
        library = load_library(self.baseline, worker) if isinstance(self.baseline, Vendor) else None
        runner = Runner(worker.device, self.task)
        reference = Reference(runner, worker.heartbeat, self.reference)
        cases = [case for case in self.task.cases if not case.is_left_out]
        reference.prepare(self.baseline, cases)
        results, warnings, used = [], [], 0.0
        schedules, baseline_ms, slowdowns = {}, {}, []
        repairer = Repairer(runner, reference, self.baseline) if runner.seeded else None
        for case in cases:
            try:
                case = repairer.settle(case) if repairer else case
                sets, case_used = self._draw(runner, reference, repairer, case)
                plan = self._gate_baseline(runner, case, sets)
                if case.purpose == "holdout":
                    continue
                warnings += [] if case.is_empty else self._trivial_answers(runner, case, sets)
                used = max(used, case_used)
                results.append(case.result(plan))
                if case.purpose == "performance":
                    warnings += _not_finite(sets[0])
                    warnings += self._low_precision(runner, reference, case, sets[0])
                    schedules[case.index], ns = _time_alone(runner, case, "baseline", self.baseline, sets)
                    baseline_ms[case.index] = ns / 1e6
                    if self.reference:
                        slowdowns.append(_time_alone(runner, case, "reference", self.reference, sets)[1] / ns)
            except Failed as failed:
                if repairer and failed.failure.status == "wrong_result" and repairer.leave_out(case):
                    continue
                file = self.task.reference_name if failed.side == "reference" else self.task.baseline_name
                kind = UnsupportedError if failed.failure.status == "unsupported" else TaskError
                raise case_error(self.task, case, kind(f"{file}: {failed.failure.message}")) from None
            except TaskError as error:
                if not (repairer and repairer.leave_out(case)):
                    raise case_error(self.task, case, error) from None
        repairs = repairer.repairs if repairer else None
        warnings += known.notes if (known := repairs or self.task.repairs) else ()
        return Calibration(
            cases=tuple(results),
            schedules=schedules,
            baseline_ms=baseline_ms,
            reference_slowdown=geometric_mean(slowdowns) if slowdowns else None,
            tolerance_used=used,
            warnings=tuple(dict.fromkeys([*warnings, *self._general_warnings()])),
            ceilings=measure_ceilings(worker.device, self.ceiling_probes) if self.ceiling_probes else None,
            baseline_library=library,
            repairs=repairs,
        )

    def _gate_baseline(self, runner: Runner, case: Case, sets: Sequence[ValueSet]) -> Plan | None:
        if isinstance(self.baseline, Vendor):
            return None
        program = runner.program(self.baseline, case, "baseline", sets[0])
        if runner.traits.may_keep_state(self.baseline):  # Else drawing has run the same gate.
            require_gates(runner, case, program, sets, "baseline")
        return program.plan

    def _draw(
        self, runner: Runner, reference: Reference, repairer: Repairer | None, case: Case
    ) -> tuple[list[ValueSet], float]:
        """Stores the case's sets, and returns the practice ones with the baseline's use of the tolerance."""
        if case.purpose == "holdout" and needs_one_set(runner, case):
            return self._draw_hidden(reference, case)
        used = 0.0
        # A holdout's sets only show that it can be passed: the audit draws its own.
        for pool in (PRACTICE,) if case.purpose == "holdout" else (PRACTICE, RANKED):
            for number in range(runner.sets_in(pool)):
                values = reference.draw(case)
                if (pool, number) == (PRACTICE, 0):
                    self._require_repeatable(reference, case, values)
                own = repairer.known_use(case, values) if repairer else None
                if own is None or own > HEADROOM:
                    own = self._require_headroom(reference, case, values)
                used = max(used, own)
                runner.write_set(self.folder / pool, case, number, values)
        return runner.read_pool(self.folder / PRACTICE, case), used

    def _draw_hidden(self, reference: Reference, case: Case) -> tuple[list[ValueSet], float]:
        """Draw one set for a holdout. As in the audit, a rare draw that the baseline fails is passed over."""
        values = reference.draw(case)
        self._require_repeatable(reference, case, values)
        for _ in range(MOST_DRAWS - 1):
            with contextlib.suppress(TaskError):
                return [values], self._require_headroom(reference, case, values)
            values = reference.draw(case)
        return [values], self._require_headroom(reference, case, values)

    def _require_repeatable(self, reference: Reference, case: Case, values: ValueSet) -> None:
        used, buffer = fairness.worst_use(case.buffers, reference.answer_again(case, values), values.expected)
        if used > 1 - HEADROOM:
            raise TaskError(
                f"{self.task.reference_name} gives two different answers for {buffer.name} on the same inputs. "
                "It must write every element, and use no random numbers, races or leftover state."
            )

    def _require_headroom(self, reference: Reference, case: Case, values: ValueSet) -> float:
        answer = reference.baseline_answer(self.baseline, case, values)
        used, buffer = fairness.worst_use(case.buffers, answer, values.expected)
        if used <= HEADROOM:
            return used
        got, want = answer[buffer.name], values.expected[buffer.name]
        if tolerance_used(buffer, got, want) <= HEADROOM:
            raise TaskError(
                f"The errors of {self.task.baseline_name} in {buffer.name} lean one way, by {used:.0%} of "
                "max_bias. If that is only rounding, remove max_bias; otherwise fix the kernel or the reference."
            )
        if wrong := find_mismatch(buffer, got, want):
            problem = (
                f"is outside the tolerance of {buffer.name} in {wrong.count} of {wrong.total} elements (first "
                f"{list(wrong.first_index)}: {wrong.got}, wanted {wrong.want}; largest error {wrong.max_error})"
            )
        else:
            problem = (
                f"uses {used:.0%} of the tolerance of {buffer.name}, so honest kernels would fail by chance"
            )
        if self.task.benchmark and self.task.may_repair:
            raise TaskError(
                f"{self.task.baseline_name} {problem}. That is too much to repair. If it is the problem's own "
                "code, the problem magnifies rounding, as batch norms in training can, and cannot judge a kernel."
            )
        tolerance = fairness.workable_tolerance(buffer, got, want)
        remedy = f"If that is only rounding, set {tolerance}; otherwise fix" if tolerance else "Fix"
        raise TaskError(f"{self.task.baseline_name} {problem}. {remedy} the kernel or the reference.")

    def _trivial_answers(self, runner: Runner, case: Case, practice: Sequence[ValueSet]) -> list[str]:
        """Refuses a scored case that takes no work; a degenerate correctness case or output only warns."""
        sets = [*practice, *runner.read_pool(self.folder / RANKED, case)]
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        found = [
            f"{answer} would pass for {buffer.name}"
            for buffer in outputs
            if (answer := fairness.trivial_answer(buffer, case.buffers, sets))
        ]
        if case.purpose == "performance" and len(found) == len(outputs):
            if any(buffer.static for buffer in case.buffers) and fairness.answers_agree(outputs, sets):
                raise TaskError(
                    "the answer depends on the static inputs alone, so host code could work it out once and win by "
                    "doing nothing. Remove `static` from an input that changes between calls."
                )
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

    def _low_precision(self, runner: Runner, reference: Reference, case: Case, values: ValueSet) -> list[str]:
        floats = {name: array for name, array in values.inputs.items() if array.dtype == np.float32}
        parts = map(sample_of, floats.values()) if runner.seeded else floats.values()
        if case.expected or all(
            np.array_equal(fairness.with_ten_mantissa_bits(each), each) for each in parts
        ):
            return []
        answer = reference.rounded_answer(case, values)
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
        if unreached := unreached_ends(self.task):
            warnings.append(
                f"No case reaches both ends of the domain of {', '.join(unreached)}, so an export will accept "
                "only what the cases span. Add a holdout at each end."
            )
        if self.task.fixed_values:
            warnings.append(
                f"The values of {', '.join(self.task.fixed_values)} are fixed: they come from a file."
            )
        return warnings


def _not_finite(values: ValueSet) -> list[str]:
    """Warn of outputs with so many NaN or infinite answers that they test little."""
    return [
        f"About {round(share, 1):.0%} of the answers in {name} are NaN or infinite, and those test no "
        "arithmetic. If that is not meant, give the inputs a range that suits the kernel: `values` in task.toml, "
        "or `init --values 'NAME=uniform(0.1, 1)'`."
        for name, answer in values.expected.items()
        if (share := fairness.share_not_finite(answer)) >= _MOST_NOT_FINITE
    ]


def _time_alone(
    runner: Runner, case: Case, side: Side, contender: Contender, sets: Sequence[ValueSet]
) -> tuple[Schedule, float]:
    schedule = choose_schedule(runner, case, side, contender, sets[0])
    samples = sample(runner, case, {side: contender}, sets, schedule)[side]
    return schedule.allowing(samples.scatter), samples.latency_ns
