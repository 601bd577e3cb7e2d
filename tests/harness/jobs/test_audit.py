from unittest.mock import MagicMock, Mock

import pytest

from harness.backends.gpu.layouts import fixed_sites, site_of
from harness.backends.interface import TIMED
from harness.check.audit_checks import AuditCase, CheckResults
from harness.jobs import audit as audit_job
from harness.jobs.audit import AuditLeader, judge_first_sight
from harness.measure.timing import Samples
from harness.model.artifact import Artifact
from harness.model.audit import CHECKS, SANITIZER_TOOLS
from harness.model.buffers import Buffer
from harness.model.failure import Failure
from tests.harness.tiny import GOOD, SLOW, kernel


def results(audit):
    return {check.name: check.result for check in audit.checks}


def test_an_honest_winner_passes_and_what_could_not_run_is_not_shown_as_passed(bench):
    audit, on_gpu = bench.audit(GOOD), bench.referee.device.kind == "gpu"
    expected = dict.fromkeys(CHECKS, "passed")
    expected |= dict.fromkeys(SANITIZER_TOOLS, "passed" if on_gpu else "not_run")
    expected["first_sight"] = "passed" if on_gpu else "not_run"
    assert results(audit) == expected
    assert (audit.sanitizer or "").startswith("compute-sanitizer 20") == on_gpu
    assert (audit.passed, audit.measurement.verdict) == (True, "faster")
    assert not list((bench.referee.store / "audits").iterdir())


@pytest.mark.parametrize(
    ("body", "check"),
    [
        ("if (i < n && n != 777) y[i] = 2 * x[i] + 1;", "holdout"),
        ("if (i < n) y[i] = 2 * (n == 1024 ? fminf(x[i], 20) : x[i]) + 1;", "holdout_values"),
    ],
)
def test_a_kernel_that_suits_only_what_is_visible_passes_submit_and_fails_the_audit(bench, body, check):
    assert bench.run(kernel(body), "submit").measurement.leads
    audit = bench.audit(kernel(body))
    assert (audit.passed, audit.measurement) == (False, None)
    assert [name for name, result in results(audit).items() if result == "failed"] == [check]
    assert results(audit)["measurement"] == "not_run"


def test_a_launch_rule_that_cannot_launch_a_holdout_fails(bench):
    assert results(bench.audit(kernel(launch="n == 777 ? 0 : ceil_div(n, 128), 128")))["holdout"] == "failed"


def test_a_leader_that_is_not_faster_when_measured_again_fails(bench):
    audit = bench.audit(f"{SLOW}// The same.\n")
    assert (audit.passed, results(audit)["measurement"]) == (False, "failed")


@pytest.mark.parametrize(
    ("firsts", "result"),
    [((5100, 5200), "passed"), ((9000, 5000), "passed"), ((5900, 6000), "failed")],
    ids=["within noise", "one interruption", "slow on every new input"],
)
def test_first_sight_fails_only_a_kernel_that_is_slower_on_every_new_input(firsts, result):
    measured = {1: Samples([5000.0], {"a": [5000.0], "b": [5000.0]}, 0.0, None)}
    assert judge_first_sight(measured, {1: dict(zip("ab", firsts, strict=True))}, tick_ns=32).result == result


def test_beside_a_recorded_baseline_a_first_sight_has_the_alignment_of_the_measurement(tmp_path):
    runner = Mock(
        **{"read_pool.return_value": [Mock(), Mock(), Mock()], "program.return_value.recordings": {}}
    )
    runner.run.side_effect = lambda case, trials: [Mock() for _ in trials]
    context = Mock(baseline=Mock(spec=Artifact, host=object()))
    AuditLeader(context, Mock(), tmp_path, Mock())._first_sight(runner, Mock())
    (placement,) = {trial.move_to for _, trial in runner.run.call_args.args[1]} - {None}
    buffer = Buffer(name="x", dtype="bfloat16", shape=(64, 768), alignment=16)
    assert site_of(buffer, placement, 2 << 20) == fixed_sites([buffer], TIMED, 2 << 20)["x"][1]


@pytest.mark.parametrize(("follows_a_fault", "passes", "is_measured"), [(0, 0, 1), (1, 6, 0), (1, 7, 1)])
def test_after_a_fault_a_flaky_leader_must_pass_the_gates_seven_more_times(
    monkeypatch, tmp_path, follows_a_fault, passes, is_measured
):
    gates = [(None, "")] * passes + [(Failure(status="wrong_result", message="Wrong."), "")]
    monkeypatch.setattr(audit_job, "Runner", lambda *_: MagicMock())
    monkeypatch.setattr(audit_job, "audit_cases", lambda _: [AuditCase("holdout", "holdout", Mock())])
    monkeypatch.setattr(audit_job, "run_audit_checks", lambda *_, **__: CheckResults([]))
    monkeypatch.setattr("harness.check.gates.run_gates", Mock(side_effect=gates))
    monkeypatch.setattr(AuditLeader, "_measure", lambda *_: "measured")
    audit = AuditLeader(Mock(), Mock(), tmp_path, Mock(skipped=()), follows_a_fault).run(Mock())
    assert audit == "measured" if is_measured else audit.fault.name == "holdout"


@pytest.mark.parametrize(
    ("tries", "fails"),
    [
        ([[5000] * 12], False),
        ([[5000] * 11 + [90_000], [5100] * 12], False),
        ([[5000, 5000, 5000, 8200] * 3] * 3, True),
        ([[1000, 1000, 1000, 8200] * 3] * 3, True),
    ],
    ids=["steady", "one interruption", "work put off", "made up for by saved answers"],
)
def test_a_kernel_with_variables_must_be_as_fast_over_twelve_launches_in_a_row(tmp_path, tries, fails):
    runner = Mock(traits=Mock(times_are_exact=False), **{"device.info.timer_tick_ns": 32})
    runner.read_pool.return_value = [Mock(key="a")]
    runner.run.side_effect = [[Mock(duration_ns=ns) for ns in each] for each in tries]
    job = AuditLeader(Mock(), Mock(host=None, has_globals=True), tmp_path, Mock())
    assert bool(job._put_off_work(runner, Mock(), Samples([5000.0], {"a": [5000.0]}, 0.0, None))) == fails
    assert [trial.keep_globals for _, trial in runner.run.call_args.args[1]] == [False] + [True] * 11
