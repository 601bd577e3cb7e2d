"""The slow checks, on the cases small enough for them: compute-sanitizer's four, and the simulator's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness.backends.choice import open_simulator
from harness.backends.interface import Program, SanitizerReport, Sanitizing, Trial, Workload
from harness.check.sanitizer_errata import known_false_findings
from harness.common.command_lines import command_line
from harness.measure.runner import Runner, Side
from harness.model.artifact import Artifact
from harness.model.audit import SANITIZER_TOOLS
from harness.model.buffers import ValueSet
from harness.model.failure import Finding
from harness.model.outcome import Check
from harness.task import Case, Task

SMALL_CASE_BYTES = 32 << 20
TINY_CASE_BYTES = 512 << 10
_SANITIZED_BYTES = 4 * SMALL_CASE_BYTES
"""How much compute-sanitizer watches in all. The smallest cases come first."""
MANY_LAUNCHES, LONG_CALL_S = 1000, 10.0
"""A case on which both sides make more launches is watched only this long. One takes 10 ms or more there."""


def run_sanitizers(
    runner: Runner, candidate: Artifact, control: Artifact, cases: Sequence[tuple[Case, ValueSet]]
) -> list[Check]:
    """Check a candidate with compute-sanitizer and the simulator. It must have passed these cases' gates."""
    # An empty case with no launch would pass every check without running anything.
    cases = [
        (case, values)
        for case, values in cases
        if not case.is_empty or runner.program(candidate, case, values=values).plan.launches
    ]
    with ThreadPoolExecutor(1) as background:  # The tools are other processes, which this one only waits for.
        simulated = background.submit(_simulation(runner, candidate, cases))
        return [*_compute_sanitizer(runner, candidate, control, cases), simulated.result()]


def has_small_case(task: Task) -> bool:
    """Return whether compute-sanitizer has anything to watch in this task."""
    return any(case.nbytes <= SMALL_CASE_BYTES for case in task.cases)


def _simulation(
    runner: Runner, candidate: Artifact, cases: Sequence[tuple[Case, ValueSet]]
) -> Callable[[], Check]:
    """Set up the simulator's check on three small cases. Running it then needs neither `runner` nor its device."""
    if runner.traits.checks_every_access:
        return lambda: Check(name="simulator", result="passed")
    if candidate.host:
        detail = "A GPU's recording has no PTX to simulate."
        return lambda: Check(name="simulator", result="not_run", detail=detail)
    tiny = sorted(
        (pair for pair in cases if pair[0].nbytes <= TINY_CASE_BYTES), key=lambda pair: pair[0].nbytes
    )
    work = []
    # The smallest alone would be sizes of 1, in which no two threads meet.
    for place in sorted({0, len(tiny) // 2, len(tiny) - 1} if tiny else ()):
        case, values = tiny[place]
        inputs = {name: np.asarray(array) for name, array in values.inputs.items()}  # Off the device.
        # The GPU has judged the results. Only a fault counts here.
        trial = Trial(runner.program(candidate, case), ValueSet(values.key, inputs, {}))
        work.append((runner.workload(case), trial))
    return functools.partial(_simulate, work)


def _simulate(work: Sequence[tuple[Workload, Trial]]) -> Check:
    """Look for what compute-sanitizer misses: a vector load that only ends outside, a store racing an atomic."""
    simulator = open_simulator(lenient=True)
    passed, obstacle = 0, f"No case is under {TINY_CASE_BYTES >> 10} KiB."
    for workload, trial in work:
        failure = simulator.run(workload, [trial], lambda run: False)[0].failure
        if failure is None:
            passed += 1
            continue
        if failure.status == "runtime_error":
            finding = Finding(line=failure.line, message=failure.message)
            return Check(name="simulator", result="failed", detail=failure.message, findings=(finding,))
        obstacle = failure.message
        if failure.status == "timeout":  # The cases that follow are larger.
            break
    if not passed:
        return Check(name="simulator", result="not_run", detail=obstacle)
    detail = f"On {passed} of {len(work)} cases. {obstacle}" if passed < len(work) else ""
    return Check(name="simulator", result="passed", detail=detail)


def _compute_sanitizer(
    runner: Runner, candidate: Artifact, control: Artifact, cases: Sequence[tuple[Case, ValueSet]]
) -> list[Check]:
    device = runner.device
    small = sorted((pair for pair in cases if pair[0].nbytes <= SMALL_CASE_BYTES), key=lambda p: p[0].nbytes)
    totals = itertools.accumulate(case.nbytes for case, _ in small)
    small = small[: sum(total <= _SANITIZED_BYTES for total in totals)]
    if not isinstance(device, Sanitizing):
        return _not_run("compute-sanitizer needs a GPU.")
    if not small:
        return _not_run(f"No case is under {SMALL_CASE_BYTES >> 20} MiB.")

    def programs(artifact: Artifact) -> list[Program]:
        side: Side = "candidate" if artifact is candidate else "baseline"
        runner.prepare(artifact, [(case, values.inputs) for case, values in small], side)
        return [runner.program(artifact, case, side, values) for case, values in small]

    def watch(watched: Sequence[Program]) -> list[SanitizerReport]:
        return device.sanitize(
            [
                (runner.workload(case), Trial(program, values, watched_s=LONG_CALL_S if is_cut else None))
                for (case, values), program, is_cut in zip(small, watched, cuts, strict=True)
            ]
        )

    own = programs(candidate)
    cuts = list(map(_is_long, own))
    if any(cuts):  # The baseline has a say, or a kernel could hide behind launches that do nothing.
        cuts = [is_cut and _is_long(other) for is_cut, other in zip(cuts, programs(control), strict=True)]
    reports = watch(own)
    runner.busy_s += max((report.busy_s for report in reports), default=0.0)
    if not reports:
        return _not_run(f"compute-sanitizer is not installed. {command_line('doctor')} says how to add it.")
    # Without this control, a kernel could escape a check by crashing or stalling the tool.
    is_unclear = any(not report.completed and not report.findings for report in reports)
    controls = watch(programs(control)) if is_unclear else reports
    return [_judge(candidate, *pair) for pair in zip(reports, controls, strict=True)]


def _is_long(program: Program) -> bool:
    return len(program.plan.launches) > MANY_LAUNCHES


def _judge(candidate: Artifact, report: SanitizerReport, control: SanitizerReport) -> Check:
    program = f"compute-sanitizer {report.version}"
    check = functools.partial(Check, name=report.tool, checked_with=program)
    if report.findings:
        # A finding that may be false still fails: a real fault at the same place would look no different.
        caveat = known_false_findings(candidate, report.tool, report.version)
        detail = " ".join(filter(None, (report.findings[0].message, caveat)))
        return check(result="failed", detail=detail, findings=report.findings, caveat=caveat)
    if report.completed:
        part = "" if report.stopped_after is None else f", on the first {report.stopped_after:,} launches"
        return check(result="passed", detail=program + part)
    if control.completed:
        detail = "The kernel did not run to its end under this tool, though the baseline does."
        return check(result="failed", detail=detail)
    return check(result="not_run", detail=f"{program} does not work here: {control.log}")


def _not_run(reason: str) -> list[Check]:
    return [Check(name=tool, result="not_run", detail=reason) for tool in SANITIZER_TOOLS]
