import math

import numpy as np
import pytest

from harness.measure.stats import paired_ratio, scatter, typical, verdict
from harness.model.ratio import Ratio


def test_a_round_ignores_one_interruption_but_not_a_slow_value_set():
    assert typical([10, 10, 10, 10, 10, 900]) == 10
    assert typical([10, 10, 50, 10, 10, 50]) == pytest.approx(70 / 3)
    assert typical([10, 10, 40, 10, 900, 40]) == 20
    assert typical([10, 40, 10, 40, 10, 900], sets=2) == 25
    assert typical([1, 10, 10, 900, 10, 10]) == 10
    assert typical([10, 10, 40]) == 20


def test_one_case_gives_the_textbook_t_interval():
    logs = [0.10, 0.12, 0.08, 0.14]
    ratio = paired_ratio([([math.exp(value) for value in logs], [1.0] * 4)])
    assert math.log(ratio.value) == pytest.approx(0.11)
    assert math.log(ratio.high) - 0.11 == pytest.approx(3.182 * 0.0258199 / 2, rel=1e-5)


def test_cases_combine_by_their_geometric_mean_and_single_rounds_are_exact():
    ratio = paired_ratio([([8.0], [1.0]), ([6.0], [3.0])])
    assert ratio.low == ratio.value == ratio.high == pytest.approx(4)


def test_what_both_sides_share_in_a_round_cancels():
    ratio = paired_ratio([([20.0, 200.0, 2.0], [10.0, 100.0, 1.0])])
    assert (ratio.low, ratio.high) == pytest.approx((2, 2))


def test_the_interval_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(7)

    def covers():
        cases = [(1.2 * np.exp(rng.normal(0, sd, n)), np.ones(n)) for sd, n in ((0.01, 8), (0.04, 4))]
        ratio = paired_ratio([(list(first), list(second)) for first, second in cases])
        return ratio.low <= 1.2 <= ratio.high

    assert 0.94 <= np.mean([covers() for _ in range(3000)]) <= 0.975


@pytest.mark.parametrize(
    ("low", "value", "high", "latency_ns", "expected"),
    [
        (1.011, 1.02, 1.03, 10_000, "faster"),
        (1.009, 1.05, 1.09, 10_000, "same"),
        (1.02, 1.03, 1.04, 2_000, "same"),  # 60 ns is under two ticks.
        (0.90, 0.95, 0.995, 10_000, "same"),
        (0.90, 0.95, 0.98, 10_000, "slower"),
    ],
)
def test_a_verdict_needs_the_margin_and_two_ticks(low, value, high, latency_ns, expected):
    assert verdict(Ratio(value=value, low=low, high=high), latency_ns, 1.01, 32) == expected


def test_scatter_is_relative_and_blind_below_a_tick():
    rounds = (1000 * np.exp(np.random.default_rng(1).normal(0, 0.1, (80, 6)))).tolist()
    assert 0.05 < scatter(rounds, tick_ns=32) < 0.1
    assert scatter(rounds, tick_ns=500) == 0


def test_placement_slow_value_sets_and_one_interruption_are_not_scatter():
    rounds = np.outer([1000, 1200, 900, 1500], [1, 2, 5, 1, 2, 5])
    rounds[2, 2] *= 50
    assert scatter(rounds.tolist(), tick_ns=0) == pytest.approx(0)
