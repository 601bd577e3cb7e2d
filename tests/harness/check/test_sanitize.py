"""What compute-sanitizer and the simulator are given."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from harness.backends.gpu import sanitizer_target
from harness.backends.interface import Program, Run, SanitizerReport
from harness.check import sanitize
from harness.model.audit import SANITIZER_TOOLS
from harness.model.failure import Failure
from harness.model.plan import Launch, Plan, Zero


def planned(launches):
    launch = Launch(kernel="k", grid=(1, 1, 1), block=(1, 1, 1))
    return Program(None, Plan(steps=(Zero(name="w"), launch) * launches))


@pytest.mark.parametrize(
    ("own", "baselines", "seconds"),
    [(1000, 6000, None), (1001, 1001, 10), (6000, 1000, None), (3, 6000, None)],
)
def test_a_call_is_cut_short_only_if_the_baselines_is_as_long(own, baselines, seconds):
    given, kernel, baseline = [], SimpleNamespace(launches=own), SimpleNamespace(launches=baselines)

    class Watching:
        def sanitize(self, work):
            given.extend(trial.watched_s for _, trial in work)
            return [
                SanitizerReport(tool=tool, completed=True, stopped_after=given[0] and 1200)
                for tool in SANITIZER_TOOLS
            ]

    runner = SimpleNamespace(
        device=Watching(),
        traits=SimpleNamespace(checks_every_access=True),
        workload=lambda case: None,
        prepare=lambda artifact, work, side: None,
        program=lambda artifact, case, side, values: planned(artifact.launches),
        busy_s=0,
    )
    case = SimpleNamespace(is_empty=False, nbytes=1)
    checks = sanitize.run_sanitizers(runner, kernel, baseline, [(case, SimpleNamespace(inputs={}))])
    assert given == [seconds]
    assert ("first 1,200 launches" in checks[0].detail) == bool(seconds)


def test_a_time_box_counts_the_time_that_launches_run_and_keeps_the_shortest_cut(monkeypatch):
    stream = SimpleNamespace(launched=0, finished=0)
    stream.synchronize = lambda: setattr(stream, "finished", stream.launched)
    monkeypatch.setattr(sanitizer_target, "time", SimpleNamespace(monotonic=lambda: stream.finished))
    box = sanitizer_target.TimeBox(stream)

    def launches_made(seconds):
        box.seconds, before = seconds, stream.launched
        for _ in box.pace(range(20)):
            stream.launched += 1
        stream.synchronize()
        return stream.launched - before, box.stopped_after

    assert list(map(launches_made, (None, 19.5, 4.5, 8.5))) == [(20, None), (20, None), (5, 5), (9, 5)]


def test_the_simulators_thread_never_reads_from_the_device(monkeypatch):
    readers, simulated = [], []

    class OnDevice:
        def __array__(self, dtype=None, copy=None):
            readers.append(threading.current_thread())
            return np.arange(3)

    def simulate(workload, trials, until):
        simulated.extend(np.asarray(trial.values.inputs["x"]).tolist() for trial in trials)
        return [Run(0)]

    monkeypatch.setattr(sanitize, "open_simulator", lambda lenient: SimpleNamespace(run=simulate))
    runner = SimpleNamespace(
        device=None,
        traits=SimpleNamespace(checks_every_access=False),
        workload=lambda case: None,
        program=lambda artifact, case: planned(1),
    )
    case, values = (
        SimpleNamespace(is_empty=False, nbytes=1),
        SimpleNamespace(key="", inputs={"x": OnDevice()}),
    )
    checks = sanitize.run_sanitizers(runner, SimpleNamespace(host=None), None, [(case, values)])
    assert (checks[-1].result, simulated, readers) == ("passed", [[0, 1, 2]], [threading.current_thread()])


@pytest.mark.parametrize(
    ("statuses", "result", "detail"),
    [
        ([None, None, None], "passed", ""),
        (["unsupported", None, "runtime_error"], "failed", "runtime_error"),
        (["unsupported", None, None], "passed", "On 2 of 3 cases. unsupported"),
        ([None, "timeout", "runtime_error"], "passed", "On 1 of 3 cases. timeout"),
        (["unsupported"] * 3, "not_run", "unsupported"),
    ],
)
def test_a_case_that_cannot_be_simulated_does_not_excuse_the_rest(monkeypatch, statuses, result, detail):
    def simulate(status, trials, until):
        return [Run(0, status and Failure(status=status, message=status))]

    monkeypatch.setattr(sanitize, "open_simulator", lambda lenient: SimpleNamespace(run=simulate))
    check = sanitize._simulate([(status, None) for status in statuses])
    assert (check.result, check.detail) == (result, detail)
