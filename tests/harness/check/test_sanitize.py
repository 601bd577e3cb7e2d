"""How much of a long call compute-sanitizer is given."""

from types import SimpleNamespace

import pytest

from harness.backends.interface import TIMED, Program, SanitizerReport
from harness.check import sanitize
from harness.model.audit import SANITIZER_TOOLS
from harness.model.plan import Launch, Plan, Zero
from harness.model.recording import Call, KernelLaunch, Recording


def planned(launches):
    launch = Launch(kernel="k", grid=(1, 1, 1), block=(1, 1, 1))
    return Program(None, Plan(steps=(Zero(name="w"), launch) * launches))


def recorded(launches):
    call = Call(("a copy", object.__new__(KernelLaunch)) * launches, {})
    return Program(None, planned(launches).plan, {TIMED: Recording("", {}, (), (), {}, (call, call), 0)})


@pytest.mark.parametrize("make", [planned, recorded])
@pytest.mark.parametrize(
    ("own", "baselines", "watched"),
    [(1000, 6000, 1000), (1001, 1001, 1000), (6000, 1000, 6000), (3, 6000, 3)],
)
def test_a_call_is_cut_short_only_if_the_baselines_is_as_long(make, own, baselines, watched):
    given, kernel, baseline = [], SimpleNamespace(launches=own), SimpleNamespace(launches=baselines)

    class Watching:
        def sanitize(self, work):
            given.extend(trial.program for _, trial in work)
            return [SanitizerReport(tool=tool, completed=True) for tool in SANITIZER_TOOLS]

    runner = SimpleNamespace(
        device=Watching(),
        traits=SimpleNamespace(checks_every_access=True),
        workload=lambda case: None,
        prepare=lambda artifact, work, side: None,
        program=lambda artifact, case, side, values: make(artifact.launches),
        busy_s=0,
    )
    case = SimpleNamespace(is_empty=False, nbytes=1)
    checks = sanitize.run_sanitizers(runner, kernel, baseline, [(case, SimpleNamespace(inputs={}))])
    (program,) = given
    assert len((program.timed.calls[0] if program.recordings else program.plan).launches) == watched
    assert ("first 1,000 launches" in checks[0].detail) == (watched < own)
