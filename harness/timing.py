"""Paired measurement: rounds on new addresses, with the sides in random order."""

import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness import stats
from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.device import Counters, Trial
from harness.frozen import Frozen
from harness.outcome import CaseTime, Measurement
from harness.runner import Runner, Side
from harness.task import Case

GPU_MARGIN = 1.01
MODEL_MARGIN = 1.3
SCATTER_LIMIT = 0.08
"""Of the baseline's rounds. Placement alone gives a percent or two."""
_TRIES = 3


class Unstable(Exception):
    """The baseline's own times scatter too much to compare anything with them."""

    MESSAGE = "The baseline's own times scatter too much to compare with. Is another program using the GPU?"


class Schedule(Frozen):
    """Fixed when the task is locked, so that no ratio can influence how long it is measured."""

    rounds: int
    pairs: int


def schedule_for(runner: Runner, baseline_ns: float) -> Schedule:
    if runner.is_exact:
        return Schedule(rounds=1, pairs=1)
    # Each round goes through all three value sets, so a time that depends on the data is not scatter.
    for longest_ns, rounds, pairs in ((5e6, 8, 6), (50e6, 8, 3), (500e6, 4, 3)):
        if baseline_ns <= longest_ns:
            return Schedule(rounds=rounds, pairs=pairs)
    return Schedule(rounds=3, pairs=3)


@dataclass(frozen=True)
class Samples:
    """One side's launches on one case, in nanoseconds."""

    rounds: list[float]
    by_set: dict[str, list[float]]
    counters: Counters | None

    @property
    def latency_ns(self) -> float:
        return statistics.geometric_mean(self.rounds)


def sample(
    runner: Runner, case: Case, sides: Mapping[Side, Artifact], sets: Sequence[ValueSet], schedule: Schedule
) -> dict[Side, Samples]:
    """Every launch is checked: a failure raises `Failed`."""
    programs = {side: runner.program(artifact, case, side) for side, artifact in sides.items()}
    # A kernel's first launch may make the driver grow its local memory, which is not the kernel's time.
    trials = (
        [] if runner.is_exact else [(side, Trial(program, sets[0])) for side, program in programs.items()]
    )
    warm_ups = len(trials)
    shuffler = random.SystemRandom()
    for pair in range(schedule.rounds * schedule.pairs):
        values = sets[-1 - pair % len(sets)]
        for position, side in enumerate(shuffler.sample(list(programs), len(programs))):
            starts_round = position == 0 and pair % schedule.pairs == 0
            trials.append(
                (side, Trial(programs[side], values, "random" if starts_round else None, timed=True))
            )
    timed = list(zip(trials, runner.run(case, trials), strict=True))[warm_ups:]

    samples = {}
    for side in programs:
        own = [(trial, run) for (owner, trial), run in timed if owner == side]
        durations = [run.duration_ns for _, run in own if run.duration_ns is not None]
        by_set: dict[str, list[float]] = {}
        for (trial, _), duration in zip(own, durations, strict=True):
            by_set.setdefault(trial.values.key, []).append(duration)
        starts = range(0, len(durations), schedule.pairs)
        rounds = [stats.typical(durations[start : start + schedule.pairs]) for start in starts]
        samples[side] = Samples(rounds, by_set, own[0][1].counters)
    return samples


def sample_steadily(
    runner: Runner, case: Case, sides: Mapping[Side, Artifact], sets: Sequence[ValueSet], schedule: Schedule
) -> dict[Side, Samples]:
    """Tries again while the baseline scatters. The candidate's times play no part in that choice."""
    for _ in range(_TRIES):
        samples = sample(runner, case, sides, sets, schedule)
        if stats.scatter(samples["baseline"].rounds, runner.device.info.timer_tick_ns) <= SCATTER_LIMIT:
            return samples
    raise Unstable


def summarize(
    runner: Runner, by_case: Mapping[int, Mapping[Side, Samples]], schedules: Mapping[int, Schedule]
) -> Measurement:
    """The candidate against the baseline and any leader, from each scored case's samples."""
    info = runner.device.info
    latency_ns = statistics.geometric_mean(case["candidate"].latency_ns for case in by_case.values())

    def against(rival: Side, *cases: Mapping[Side, Samples]) -> stats.Ratio:
        return stats.paired_ratio([(case[rival].rounds, case["candidate"].rounds) for case in cases])

    def verdict(ratio: stats.Ratio) -> stats.Verdict:
        return stats.verdict(
            ratio, latency_ns, MODEL_MARGIN if runner.is_exact else GPU_MARGIN, info.timer_tick_ns
        )

    speedup = against("baseline", *by_case.values())
    has_leader = all("leader" in case for case in by_case.values())
    against_leader = against("leader", *by_case.values()) if has_leader else None
    return Measurement(
        timer=info.timer,
        cache=runner.task.cache,
        cases=tuple(
            CaseTime(
                case_index=index,
                latency_ms=case["candidate"].latency_ns / 1e6,
                baseline_ms=case["baseline"].latency_ns / 1e6,
                speedup=against("baseline", case),
                rounds=schedules[index].rounds,
                pairs=schedules[index].pairs,
            )
            for index, case in by_case.items()
        ),
        latency_ms=latency_ns / 1e6,
        speedup=speedup,
        verdict=verdict(speedup),
        against_leader=against_leader,
        leads=all(verdict(ratio) == "faster" for ratio in (speedup, against_leader) if ratio),
        conditions=runner.device.conditions(),
    )
