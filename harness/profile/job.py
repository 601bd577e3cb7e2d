"""Profiles one case in layers: resources and roofline always, and counters where there are any."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from harness.artifact import Artifact
from harness.device import Counters, Trial
from harness.evaluate import Question
from harness.frozen import Frozen
from harness.hardware_counters import Counted, Counting
from harness.outcome import Outcome
from harness.profile.ceilings import Ceilings, Roofline, least_traffic, roofline, uses_tensor_cores
from harness.profile.findings import Advice, advise
from harness.profile.launches import LaunchProfile, profile_launch
from harness.runner import Failed, Runner
from harness.select import Station
from harness.task import Case
from harness.timing import Schedule, sample
from harness.value_sets import PRACTICE, read_pool


class Profile(Frozen):
    case_index: int
    latency_ms: float
    launches: tuple[LaunchProfile, ...]
    bytes_moved: int
    """The least possible: each input read once and each output written once."""
    bandwidth_gb_s: float
    gflop_s: float | None
    roofline: Roofline | None
    """None on the simulator, which has no ceilings to measure."""
    counters: Counters | None
    """The simulator's."""
    counters_missing: str | None
    """Why a GPU's launches have no hardware counters."""
    findings: tuple[Advice, ...]


class Profiled(Frozen):
    outcome: Outcome
    profile: Profile | None = None


@dataclass(frozen=True)
class ProfileCase:
    question: Question
    ceilings: Ceilings | None
    candidate: Artifact
    case: Case
    allowance_s: float
    report: Path | None

    def run(self, station: Station) -> Profiled:
        device, case, candidate = station.device, self.case, self.candidate
        runner = Runner(device, self.question.task, self.allowance_s)
        sets = read_pool(self.question.values_folder / PRACTICE, case)
        schedule = Schedule(rounds=1, pairs=1) if runner.is_exact else Schedule(rounds=2, pairs=3)
        try:
            samples = sample(runner, case, {"candidate": candidate}, sets, schedule)["candidate"]
        except Failed as failed:
            return Profiled(outcome=Outcome.rejecting(failed.failure, str(failed), runner.busy_s))
        program, counted, ns = runner.program(candidate, case), Counted(), samples.latency_ns
        if isinstance(device, Counting):
            counted = device.count(runner.workload(case), Trial(program, sets[0]), self.report)
        launches = tuple(
            profile_launch(device, candidate, launch, hardware)
            for launch, hardware in itertools.zip_longest(program.plan.launches, counted.launches)
        )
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
        )
        return Profiled(outcome=Outcome(status="ok", busy_s=runner.busy_s + counted.busy_s), profile=profile)
