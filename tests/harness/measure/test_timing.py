"""The order of launches and the rule for `unstable`, on a scripted clock: no real one can be made to scatter."""

import contextlib
import itertools
import random
from types import SimpleNamespace

import pytest

from harness.backends.interface import TIMED, Program, Run
from harness.measure.timing import Unstable, sample, sample_steadily, schedule_for, summarize
from harness.model.buffers import ValueSet
from harness.model.device import TRAITS
from harness.model.locked_task import Schedule
from harness.model.recording import Call, Fill, Recording

SETS = [ValueSet(key, {}, {}) for key in "abc"]
SIDES = {"baseline": "slow", "candidate": "fast"}
SCHEDULE = Schedule(rounds=8, pairs=6)


class ScriptedRunner:
    traits = TRAITS["gpu"]
    device = SimpleNamespace(info=SimpleNamespace(timer="cupti", timer_tick_ns=32), conditions=dict)
    task = SimpleNamespace(cache="cold")

    def __init__(self, clock):
        self.clock, self.batches = clock, []

    def work(self, artifact, case, side, values):
        return artifact if isinstance(artifact, Program) else Program(artifact, None)

    def run(self, case, trials):
        self.batches.append(trials)
        rounds = itertools.accumulate(trial.move_to is not None for _, trial in trials)
        return [
            Run(0, duration_ns=self.clock(side, round_, len(self.batches)))
            for (side, _), round_ in zip(trials, rounds, strict=True)
        ]


def test_each_round_has_new_addresses_and_each_pair_the_same_values_in_random_order():
    runner = ScriptedRunner(lambda side, *_: 2000.0 if side == "baseline" else 1000.0)
    samples = sample(runner, None, SIDES, SETS, SCHEDULE)
    timed = [(side, trial) for side, trial in runner.batches[0] if trial.timed]
    pairs = list(zip(timed[::2], timed[1::2], strict=True))
    assert [index for index, (_, trial) in enumerate(timed) if trial.move_to] == list(range(0, 96, 12))
    assert all(one[0] != other[0] and one[1].values is other[1].values for one, other in pairs)
    firsts = [tuple(one[0] for one, _ in pairs[start : start + 6]) for start in range(0, 48, 6)]
    assert all(order.count("baseline") == 3 for order in firsts)
    assert len(set(firsts)) > 1
    assert not any(trial.keep_globals for _, trial in timed)
    assert (samples["baseline"].rounds, samples["candidate"].rounds) == ([2000] * 8, [1000] * 8)
    assert {key: len(times) for key, times in samples["candidate"].by_set.items()} == dict.fromkeys("abc", 16)


def scattering(who, until):
    noise = random.Random(5)
    return ScriptedRunner(
        lambda side, _, batch: 5000.0 + noise.uniform(0, 3000) * (side == who and batch < until)
    )


def test_a_scattering_baseline_is_measured_again_and_then_unstable():
    runner = scattering("baseline", until=3)
    assert sample_steadily(runner, None, SIDES, SETS, SCHEDULE)["baseline"].rounds == [5000] * 8
    with pytest.raises(Unstable):
        sample_steadily(scattering("baseline", until=99), None, SIDES, SETS, SCHEDULE)


def test_a_baseline_that_scattered_when_locked_may_go_on_doing_so():
    runner = scattering("baseline", until=99)
    locked = sample(runner, None, {"baseline": "slow"}, SETS, SCHEDULE)["baseline"]
    sample_steadily(runner, None, SIDES, SETS, SCHEDULE.allowing(locked.scatter))
    assert len(runner.batches) == 2


@pytest.mark.parametrize(("stray_ns", "is_stable"), [(600, True), (6000, False)])
def test_a_baseline_of_two_microseconds_may_jitter_beside_another_kernel(stray_ns, is_stable):
    noise = random.Random(5)
    runner = ScriptedRunner(lambda *_: 1600.0 + noise.uniform(0, stray_ns))
    assert sample(runner, None, SIDES, SETS, SCHEDULE)["baseline"].scatter > SCHEDULE.scatter_limit
    with contextlib.nullcontext() if is_stable else pytest.raises(Unstable):
        sample_steadily(runner, None, SIDES, SETS, SCHEDULE)


def test_rounds_that_differ_by_their_addresses_are_stable():
    runner = ScriptedRunner(lambda side, round_, _: 5000.0 + 3000 * (round_ % 2))
    sample_steadily(runner, None, SIDES, SETS, SCHEDULE)
    assert len(runner.batches) == 1


def test_a_scattering_candidate_gets_no_second_try():
    runner = scattering("candidate", until=99)
    sample_steadily(runner, None, SIDES, SETS, SCHEDULE)
    assert len(runner.batches) == 1


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ((16.8, 1.6), (16.1, 1.4), "same"),  # A recurrent network, and its own kernels in a CUDA graph.
        ((16.1, 1.4), (16.8, 1.6), "same"),
        ((16.8, 1.6), (14.0, 0.0), "faster"),
        ((16.8, 0.0), (16.1, 1.4), "faster"),
        ((16.1, 1.4), (16.8, 0.0), "slower"),
        ((0.0021, 0.00075), (0.0015, 0.0), "same"),  # One of PyTorch's kernels, which may have read long.
        ((0.0021, 0.00075), (0.0012, 0.0), "faster"),
        ((0.003, 0.006), (0.0016, 0.0), "same"),  # Eight of them side by side.
        ((0.003, 0.006), (0.0014, 0.0), "faster"),
    ],
)
def test_a_difference_must_exceed_what_we_may_have_added_to_the_slower_side(baseline, candidate, verdict):
    class Long(ScriptedRunner):
        def run(self, case, trials):
            times = (candidate if side == "candidate" else baseline for side, _ in trials)
            return [Run(0, duration_ns=ms * 1e6, doubt_ns=doubt_ms * 1e6) for ms, doubt_ms in times]

    samples = sample(Long(None), None, SIDES, SETS, SCHEDULE)
    measured = summarize(Long(None), {0: samples}, {0: SCHEDULE})
    assert (measured.verdict, measured.leads) == (verdict, verdict == "faster")


def test_a_slower_baseline_gets_fewer_launches():
    schedules = [schedule_for(ns) for ns in (2e4, 2e7, 2e8, 2e9)]
    assert [schedule.rounds * schedule.pairs for schedule in schedules] == [48, 24, 12, 9]


@pytest.mark.parametrize(("second_address", "expected_ns"), [(0, 1000), (256, 3000)])
def test_the_slower_of_a_recordings_two_calls_counts_if_their_steps_differ(second_address, expected_ns):
    class TwoCalls(ScriptedRunner):
        def run(self, case, trials):
            return [Run(0, duration_ns=3000 if trial.keep_globals else 1000) for _, trial in trials]

    calls = tuple(Call((Fill(address, 0, 1, 1),), {}) for address in (0, second_address))
    recorded = Program(None, None, {TIMED: Recording("key", {}, (), (), {}, calls, 0.5)})
    samples = sample(TwoCalls(None), None, SIDES | {"candidate": recorded}, SETS, SCHEDULE)
    assert (samples["baseline"].rounds, samples["candidate"].rounds) == ([1000] * 8, [expected_ns] * 8)


@pytest.mark.parametrize(
    ("stalled", "expected"),
    [(set(), [1000] * 3), ({5}, [1000] * 3), ({4, 5, 6}, [1000] * 3), ({2, 5}, [2000, 2000, 1000])],
)
def test_a_launch_that_the_host_stalled_in_counts_only_if_that_is_the_rule(stalled, expected):
    runner = ScriptedRunner(None)
    runner.run = lambda case, trials: [
        Run(0, duration_ns=4000.0 if place in stalled else 1000.0, is_late=place in stalled)
        for place in range(len(trials))
    ]
    samples = sample(runner, None, {"baseline": "slow"}, SETS, Schedule(rounds=3, pairs=3))["baseline"]
    assert samples.rounds == expected


@pytest.mark.parametrize("pairs", [3, 6])
@pytest.mark.parametrize("late_share", [0, 0.3, 1])
def test_a_kernel_that_is_slow_on_one_value_set_is_charged_for_all_of_it(pairs, late_share):
    chance, schedule = random.Random(1), Schedule(rounds=8, pairs=pairs)

    def run(side, trial):
        if side == "baseline":
            return Run(0, duration_ns=100e3)
        is_slow = trial.values.key == "a"
        return Run(0, duration_ns=354e3 if is_slow else 3e3, is_late=is_slow and chance.random() < late_share)

    runner = ScriptedRunner(None)
    runner.run = lambda case, trials: list(itertools.starmap(run, trials))
    measured = summarize(runner, {0: sample(runner, None, SIDES, SETS, schedule)}, {0: schedule})
    assert (measured.verdict, measured.latency_ms) == ("slower", pytest.approx(0.12))


def judged(candidate):
    """Measure a candidate whose run is given for each launch's number and values, against 100 µs."""
    numbers = itertools.count(-1)

    def run(side, trial):
        if side == "baseline":
            return Run(0, duration_ns=100e3)
        return candidate(next(numbers), trial.values.key)

    runner = ScriptedRunner(None)
    runner.run = lambda case, trials: list(itertools.starmap(run, trials))
    return summarize(runner, {0: sample(runner, None, SIDES, SETS, SCHEDULE)}, {0: SCHEDULE})


@pytest.mark.parametrize(("slow", "verdict"), [({7}, "faster"), ({7, 20}, "faster"), ({7, 20, 33}, "same")])
def test_launches_that_the_rounds_leave_out_must_not_undo_the_gain(slow, verdict):
    measured = judged(lambda number, _: Run(0, duration_ns=600e3 if number in slow else 80e3))
    assert measured.speedup.low == pytest.approx(1.25)
    assert (measured.verdict, measured.leads) == (verdict, verdict == "faster")
    assert ("a few of its launches" in (measured.too_close or "")) == (verdict == "same")


@pytest.mark.parametrize(("worst_ns", "verdict"), [(99e3, "faster"), (101e3, "same")])
def test_a_gain_must_show_on_every_value_set(worst_ns, verdict):
    measured = judged(lambda _, key: Run(0, duration_ns=worst_ns if key == "b" else 90e3))
    assert measured.speedup.low > 1.05
    assert (measured.verdict, "depends on the values" in (measured.too_close or "")) == (
        verdict,
        verdict == "same",
    )


@pytest.mark.parametrize(("excused_ns", "verdict"), [(5e3, "faster"), (20e3, "same")])
def test_a_gain_cannot_come_from_gaps_that_were_cut_from_the_candidate_alone(excused_ns, verdict):
    measured = judged(lambda *_: Run(0, duration_ns=80e3, excused_ns=excused_ns))
    assert (measured.verdict, "the timer may" in (measured.too_close or "")) == (verdict, verdict == "same")


def test_gaps_that_were_cut_from_both_sides_alike_cost_the_candidate_nothing():
    runs = {
        "baseline": Run(0, duration_ns=100e3, excused_ns=25e3),
        "candidate": Run(0, duration_ns=80e3, excused_ns=25e3),
    }
    runner = ScriptedRunner(None)
    runner.run = lambda case, trials: [runs[side] for side, _ in trials]
    assert (
        summarize(runner, {0: sample(runner, None, SIDES, SETS, SCHEDULE)}, {0: SCHEDULE}).verdict == "faster"
    )
