"""Paired measurement: rounds on new addresses, with the sides in random order."""

import dataclasses
import itertools
import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.backends.interface import Placement, Program, Run, Trial, VendorCall
from harness.measure import stats
from harness.measure.runner import Contender, Runner, Side
from harness.model.buffers import ValueSet
from harness.model.counters import Counters
from harness.model.locked_task import Schedule
from harness.model.outcome import CaseTime, Measurement
from harness.model.ratio import Ratio, Verdict
from harness.task import Case

_TRIES = 3
_LEAST_SURE_SHARE = 0.5
_WITHIN_ALLOWANCE = "the timer may add as much to a library's kernels or a long call."
_JITTER_NS = 250.0
"""Scatter up to this is an idle GPU's own, however short the kernel. Another program's turn lasts far longer."""


class Unstable(Exception):
    """The baseline's own times scatter too much to compare anything with them."""

    MESSAGE = "The baseline's own times scatter too much to compare with. Is another program using the GPU?"


ONE_LAUNCH = Schedule(rounds=1, pairs=1)


def choose_schedule(
    runner: Runner, case: Case, side: Side, contender: Contender, values: ValueSet
) -> Schedule:
    """Return how often to launch on this case, from the time of one launch of its baseline."""
    if runner.traits.times_are_exact:
        return ONE_LAUNCH
    trial = Trial(runner.work(contender, case, side, values), values, timed=True)
    return schedule_for(runner.run(case, [(side, trial)])[0].duration_ns or 0.0)


def schedule_for(baseline_ns: float) -> Schedule:
    """Return the schedule for a baseline that takes this long: the slower it is, the fewer launches."""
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
    scatter: float
    counters: Counters | None
    launch_ns: tuple[float, ...] = ()
    """The median time of each of the plan's launches, where the timer can tell."""
    host_ms: float | None = None
    library_share: float | None = None
    active_ms: float | None = None
    doubt_ns: float = 0.0
    """How much of a launch's time may be our own doing."""
    excused_ns: float = 0.0
    """How much may have been wrongly cut from it."""
    launches: Sequence[float] = ()
    """Every launch's time, with the extremes that `rounds` leaves out."""

    @property
    def latency_ns(self) -> float:
        return statistics.geometric_mean(self.rounds)

    def allowance_over(self, quicker: "Samples") -> float:
        """Return the factor by which the timer alone could make this side look slower than that one."""
        # The doubts of kernels that overlap do not add up.
        sure = max(1 - self.doubt_ns / self.latency_ns, _LEAST_SURE_SHARE)
        theirs, ours = (1 + side.excused_ns / side.latency_ns for side in (quicker, self))
        return max(theirs / ours, 1) / sure


def sample(
    runner: Runner,
    case: Case,
    sides: Mapping[Side, Contender],
    sets: Sequence[ValueSet],
    schedule: Schedule,
) -> dict[Side, Samples]:
    """Time the sides against each other on one case. Every launch is checked: a failure raises `Failed`."""
    programs = {side: runner.work(contender, case, side, sets[0]) for side, contender in sides.items()}
    # A kernel's first launch may make the driver grow its local memory, which is not the kernel's time.
    trials = (
        []
        if runner.traits.times_are_exact
        else [(side, Trial(program, sets[0])) for side, program in programs.items()]
    )
    warm_ups = len(trials)
    for _ in range(schedule.rounds):
        for pair, order in enumerate(_orders(list(programs), schedule.pairs)):
            values = sets[-1 - pair % len(sets)]
            for position, side in enumerate(order):
                move_to: Placement | None = "random" if pair == position == 0 else None
                trials.append((side, Trial(programs[side], values, move_to, timed=True)))
                if _calls_differ(programs[side]):
                    trials.append((side, Trial(programs[side], values, timed=True, keep_globals=True)))
    timed: list[tuple[tuple[Side, Trial], Run]] = []
    for (side, trial), run in list(zip(trials, runner.run(case, trials), strict=True))[warm_ups:]:
        if not trial.keep_globals:
            timed.append(((side, trial), run))
        else:
            timed[-1] = timed[-1][0], _slower(timed[-1][1], run)

    samples = {}
    for side in programs:
        own = [(trial, run) for (owner, trial), run in timed if owner == side]
        by_set: dict[str, list[float]] = {}
        for trial, run in own:
            by_set.setdefault(trial.values.key, []).append(run.duration_ns or 0.0)
        measured = _in_rounds([run.duration_ns or 0.0 for _, run in own], schedule)
        scatter = stats.scatter(measured, runner.device.info.timer_tick_ns)
        launch_ns, durations = _launch_times([run for _, run in own]), _without_stalls(own)
        active = [run.active_ns / 1e6 for _, run in own if run.active_ns]
        samples[side] = Samples(
            [stats.typical(row, len(sets)) for row in _in_rounds(durations, schedule)],
            by_set,
            scatter,
            own[0][1].counters,
            launch_ns,
            *_host_figures(programs[side], launch_ns),
            active_ms=statistics.median(active) if active else None,
            doubt_ns=statistics.median(run.doubt_ns for _, run in own),
            excused_ns=statistics.median(run.excused_ns for _, run in own),
            launches=durations,
        )
    return samples


def _in_rounds(durations: Sequence[float], schedule: Schedule) -> list[Sequence[float]]:
    return [durations[start : start + schedule.pairs] for start in range(0, len(durations), schedule.pairs)]


def _without_stalls(launches: Sequence[tuple[Trial, Run]]) -> list[float]:
    """Return one side's times, with each late launch counted as the median of those on the same values.

    Where lateness is the rule it is the call's own doing, and the times stand.
    """

    def duration_ns(trial: Trial, run: Run) -> float:
        if run.is_late:
            alike = [each for other, each in launches if other.values is trial.values]
            if 2 * sum(each.is_late for each in alike) < len(alike):
                return statistics.median(each.duration_ns or 0.0 for each in alike)
        return run.duration_ns or 0.0

    return [duration_ns(trial, run) for trial, run in launches]


def _slower(first: Run, second: Run) -> Run:
    """Return the first call with the slower one's time.

    It is late if either is, so that which of them is slower has no bearing on that.
    """
    slower = max(first, second, key=lambda run: run.duration_ns or 0.0)
    is_late = first.is_late or second.is_late
    return dataclasses.replace(slower, counters=first.counters, launch_ns=first.launch_ns, is_late=is_late)


def _calls_differ(program: Program | VendorCall) -> bool:
    """Return whether a recording's two calls differ. The slower then counts, as the other may leave it work."""
    if not (isinstance(program, Program) and program.recordings):
        return False
    first, second = program.timed.calls
    return first.steps != second.steps


def _launch_times(runs: Sequence[Run]) -> tuple[float, ...]:
    return tuple(map(statistics.median, zip(*(run.launch_ns for run in runs), strict=False)))


def _host_figures(
    program: Program | VendorCall, launch_ns: Sequence[float]
) -> tuple[float | None, float | None]:
    """Return the host's time for a call of host code, and the share of its kernels' time that is a library's."""
    if not (isinstance(program, Program) and program.recordings):
        return None, None
    launches, host_ms = program.timed.calls[0].launches, program.timed.host_ms
    if not any(launch.library for launch in launches):
        return host_ms, 0.0
    theirs = sum(ns for launch, ns in zip(launches, launch_ns, strict=False) if launch.library)
    return host_ms, theirs / sum(launch_ns) if any(launch_ns) else None


def _orders(sides: Sequence[Side], pairs: int) -> list[tuple[Side, ...]]:
    """Return the order of the sides for each pair of a round.

    It is unpredictable, but each order comes about equally often, so that going first favours no side.
    """
    shuffler = random.SystemRandom()
    every = list(itertools.permutations(sides))
    shuffler.shuffle(every)
    return shuffler.sample(list(itertools.islice(itertools.cycle(every), pairs)), pairs)


def sample_steadily(
    runner: Runner, case: Case, sides: Mapping[Side, Contender], sets: Sequence[ValueSet], schedule: Schedule
) -> dict[Side, Samples]:
    """Sample, trying again while the baseline scatters, and raise `Unstable` if it never settles.

    The candidate's times play no part in that choice.
    """
    for _ in range(_TRIES):
        samples = sample(runner, case, sides, sets, schedule)
        baseline = samples["baseline"]
        if baseline.scatter <= max(schedule.scatter_limit, _JITTER_NS / baseline.latency_ns):
            return samples
    raise Unstable


def _unevenness(pairs: Sequence[tuple[Samples, Samples]]) -> str | None:
    """Say why a gain over a rival is not to be believed, given its and the candidate's samples of each case.

    The interval sees neither the launches that a round leaves out, nor how the time varies with the values.
    """
    means = (statistics.fmean(theirs.launches) / _mean_but_worst(ours.launches) for theirs, ours in pairs)
    if statistics.geometric_mean(means) <= 1:
        return "a few of its launches are so slow that on average it is no faster."
    ratios = (
        [
            statistics.median(theirs.by_set[key]) / statistics.median(times)
            for key, times in ours.by_set.items()
        ]
        for theirs, ours in pairs
    )
    if any(statistics.geometric_mean(cases) <= 1 for cases in zip(*ratios, strict=False)):
        return "it depends on the values, and on one set of them there is none."
    return None


def _mean_but_worst(durations: Sequence[float]) -> float:
    """Leave out one launch, which may have been interrupted."""
    return statistics.fmean(sorted(durations)[:-1] or durations)


def summarize(
    runner: Runner, by_case: Mapping[int, Mapping[Side, Samples]], schedules: Mapping[int, Schedule]
) -> Measurement:
    """Measure the candidate against the baseline and any leader, from each scored case's samples."""
    info = runner.device.info
    latency_ns = statistics.geometric_mean(case["candidate"].latency_ns for case in by_case.values())

    def against(rival: Side, *cases: Mapping[Side, Samples]) -> Ratio:
        return stats.paired_ratio([(case[rival].rounds, case["candidate"].rounds) for case in cases])

    def judge(rival: Side, ratio: Ratio) -> tuple[Verdict, str | None]:
        """Return the verdict, and why it is `same` if the interval alone says `faster`."""
        pairs = [(case[rival], case["candidate"]) for case in by_case.values()]
        allowance = statistics.geometric_mean(
            theirs.allowance_over(ours) if ratio.value > 1 else ours.allowance_over(theirs)
            for theirs, ours in pairs
        )
        plain, verdict = (
            stats.verdict(ratio, latency_ns, runner.traits.margin * factor, info.timer_tick_ns)
            for factor in (1, allowance)
        )
        if plain != "faster":
            return verdict, None
        doubt = _WITHIN_ALLOWANCE if verdict == "same" else _unevenness(pairs)
        beaten = "the baseline" if rival == "baseline" else "the kernel to beat"
        return ("same", f"Its gain over {beaten} does not count: {doubt}") if doubt else ("faster", None)

    has_leader = all("leader" in case for case in by_case.values())
    rivals: list[Side] = ["baseline", "leader"] if has_leader else ["baseline"]
    ratios = {rival: against(rival, *by_case.values()) for rival in rivals}
    verdicts, doubts = zip(*(judge(rival, ratio) for rival, ratio in ratios.items()), strict=True)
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
                host_ms=case["candidate"].host_ms,
                library_share=case["candidate"].library_share,
                active_ms=case["candidate"].active_ms,
                baseline_active_ms=case["baseline"].active_ms,
            )
            for index, case in by_case.items()
        ),
        latency_ms=latency_ns / 1e6,
        speedup=ratios["baseline"],
        verdict=verdicts[0],
        too_close=next(filter(None, doubts), None),
        against_leader=ratios.get("leader"),
        leads=all(each == "faster" for each in verdicts),
        conditions=runner.device.conditions(),
    )
