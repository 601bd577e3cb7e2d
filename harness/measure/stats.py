"""Ratios with intervals, and the rules that turn them into verdicts. Nothing here needs a device."""

import math
import statistics
from collections.abc import Sequence

from harness.model.ratio import Ratio, Verdict

# Student's t at 97.5%, by degrees of freedom. Between entries the lower one, which is wider, is used.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0}


def typical(durations: Sequence[float], sets: int = 3) -> float:
    """Return the mean time of a round, whose launches go through so many value sets in turn.

    With six launches or more, both extremes are left out, which ignores one interruption. Each set still counts
    equally, or a kernel that is slow on one would gain.
    """
    places = sorted(range(len(durations)), key=durations.__getitem__)
    by_set: dict[int, list[float]] = {}
    for place in places[1:-1] if len(places) >= 6 else places:
        by_set.setdefault(place % sets, []).append(durations[place])
    return statistics.fmean(map(statistics.fmean, by_set.values()))


def paired_ratio(cases: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Ratio:
    """Return the geometric mean, over cases, of how many times the first side's rounds exceed the second's.

    Each case's rounds give paired log-ratios; their variances combine by Welch and Satterthwaite.
    A case with one round, as on the simulator, is exact.
    """
    logs = [[math.log(a / b) for a, b in zip(first, second, strict=True)] for first, second in cases]
    return combined_ratio([(1 / len(logs), case) for case in logs])


def combined_ratio(groups: Sequence[tuple[float, Sequence[float]]]) -> Ratio:
    """Return a ratio and its interval from a weighted sum of independent groups' mean logarithms."""
    mean = math.fsum(weight * statistics.fmean(logs) for weight, logs in groups)
    parts = [
        (w**2 * statistics.variance(logs) / len(logs), len(logs) - 1) for w, logs in groups if len(logs) > 1
    ]
    variance = sum(part for part, _ in parts)
    half_width = 0.0
    if variance > 1e-24:
        freedom = variance**2 / sum(part**2 / dof for part, dof in parts)
        half_width = _T[max(dof for dof in _T if dof <= freedom + 1e-9)] * math.sqrt(variance)
    return Ratio(value=math.exp(mean), low=math.exp(mean - half_width), high=math.exp(mean + half_width))


def verdict(ratio: Ratio, latency_ns: float, margin: float, tick_ns: float) -> Verdict:
    """Judge a speed-up as faster, the same or slower. `latency_ns` is the candidate's time.

    A difference counts only beyond both the margin and two ticks of the timer.
    """
    if abs(ratio.value - 1) * latency_ns < 2 * tick_ns:
        return "same"
    if ratio.low > margin:
        return "faster"
    return "slower" if ratio.high < 1 / margin else "same"


def scatter(rounds: Sequence[Sequence[float]], tick_ns: float) -> float:
    """Return how far launches stray from what their round and value set explain, as a share of their time.

    Each round lists its launches in the same order of value sets. What a whole round shares, such as its
    addresses or the clock, cancels in a paired ratio and so is not scatter; nor is the worst sixth, which
    `typical` drops. It is 0 where the timer could not resolve it.
    """
    relative = [[duration / statistics.median(row) for duration in row] for row in rounds]
    columns = [(column, statistics.median(column)) for column in zip(*relative, strict=True)]
    strays = sorted(abs(value / usual - 1) for column, usual in columns for value in column)
    share = math.sqrt(statistics.fmean(stray**2 for stray in strays[: len(strays) - len(strays) // 6]))
    return share if share * statistics.median(rounds[0]) >= tick_ns else 0.0
