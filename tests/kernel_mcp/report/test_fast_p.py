import pytest

from kernel_mcp.report.fast_p import counted_speedup, fast_p


def test_a_solution_counts_only_if_it_is_correct_and_strictly_above_p():
    figures = fast_p([[None], [0.5], [1.0], [1.5], [3.0], []])
    assert {p: round(6 * each["share"]) for p, each in figures.items()} == {
        "0": 4,
        "0.5": 3,
        "0.8": 3,
        "1": 2,
        "1.5": 1,
        "2": 1,
    }


def test_many_solutions_to_one_task_weigh_no_more_than_one():
    assert fast_p([[2.0] * 50, [None]]) == fast_p([[2.0], [None]])
    assert fast_p([[2.0, None, None, None]])["1"]["share"] == 0.25


@pytest.mark.parametrize(
    ("right", "tasks", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (20, 20, 0.8389, 1)],
)
def test_the_interval_is_wilsons(right, tasks, low, high):
    figure = fast_p([[1.0]] * right + [[None]] * (tasks - right))["0"]
    assert (figure["low"], figure["high"]) == pytest.approx((low, high), abs=1e-4)


def test_a_gain_within_the_noise_is_not_in_fast_1():
    assert fast_p([[counted_speedup(1.004, is_faster=False)]])["1"]["share"] == 0
    assert fast_p([[counted_speedup(1.04, is_faster=True)]])["1"]["share"] == 1
