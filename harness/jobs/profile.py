"""Profiles one case in layers: resources and roofline always, and counters where there are any."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from harness.backends.interface import Counting, Device, Program, Trial
from harness.jobs.context import EvalContext
from harness.measure.runner import Failed, Runner
from harness.measure.timing import ONE_LAUNCH, sample
from harness.model.artifact import Artifact, uses_tensor_cores
from harness.model.counters import Counted, HardwareCounters
from harness.model.locked_task import Schedule
from harness.model.outcome import Outcome
from harness.model.profile import Ceilings, LaunchProfile, Profile, Profiled
from harness.profile.ceilings import least_traffic, roofline
from harness.profile.findings import advise
from harness.profile.launches import describe_launch, profile_launch
from harness.task import Case
from harness.task.value_sets import PRACTICE
from harness.workers.context import WorkerContext

_LONGEST_LAUNCHES = 6
_MOST_COUNTED_BYTES = 2 << 30


@dataclass(frozen=True)
class ProfileCase:
    """The job that times a candidate on one case, and explains what limits it."""

    context: EvalContext
    ceilings: Ceilings | None
    candidate: Artifact
    case: Case
    allowance_s: float
    report: Path | None

    def run(self, worker: WorkerContext) -> Profiled:
        device, case, candidate = worker.device, self.case, self.candidate
        runner = Runner(device, self.context.task, self.allowance_s)
        sets = runner.read_pool(self.context.values_folder / PRACTICE, case)
        schedule = ONE_LAUNCH if runner.traits.times_are_exact else Schedule(rounds=2, pairs=3)
        try:
            samples = sample(runner, case, {"candidate": candidate}, sets, schedule)["candidate"]
        except Failed as failed:
            return Profiled(outcome=Outcome.rejecting(failed.failure, str(failed), runner.busy_s))
        program, counted, ns = runner.program(candidate, case, values=sets[0]), Counted(), samples.latency_ns
        planned = program.plan.launches
        times = dict(enumerate(samples.launch_ns))
        chosen = list(range(len(planned)))
        if candidate.host:  # It may make thousands of launches.
            chosen = sorted(sorted(chosen, key=lambda number: -times.get(number, 0))[:_LONGEST_LAUNCHES])
        if runner.seeded and case.nbytes > _MOST_COUNTED_BYTES:
            counted = Counted(missing_because="Nsight Compute would need a copy of this large case on disk.")
        elif isinstance(device, Counting) and chosen:
            counted = device.count(runner.workload(case), Trial(program, sets[0]), self.report, chosen)
        launches = tuple(
            _profile(device, program, number, hardware, times.get(number))
            for number, hardware in itertools.zip_longest(chosen, counted.launches)
        )
        if candidate.host:
            launches = tuple(sorted(launches, key=lambda launch: -(launch.time_ms or 0)))
        roof = roofline(self.ceilings, case, uses_tensor_cores(candidate), ns) if self.ceilings else None
        profile = Profile(
            case_index=case.index,
            latency_ms=ns / 1e6,
            launches=launches,
            bytes_moved=least_traffic(case),
            bandwidth_gb_s=least_traffic(case) / ns,
            gflop_s=case.flops / ns if case.flops else None,
            roofline=roof,
            counters=samples.counters,
            counters_missing=counted.missing_because,
            findings=advise(device.info, launches, roof, samples.counters, uses_tensor_cores(candidate)),
            launches_left_out=len(planned) - len(chosen) or None,
        )
        return Profiled(outcome=Outcome(status="ok", busy_s=runner.busy_s + counted.busy_s), profile=profile)


def _profile(
    device: Device, program: Program, number: int, hardware: HardwareCounters | None, ns: float | None
) -> LaunchProfile:
    launch, library = program.plan.launches[number], None
    if program.recordings:
        step = program.timed.calls[0].launches[number]
        found = describe_launch(device.info, launch, *device.recorded_kernel(program, step), hardware)
        library = step.library or None
    else:
        found = profile_launch(device, program.artifact, launch, hardware)
    return found.model_copy(update={"time_ms": ns and ns / 1e6, "library": library})
