"""A kernel that fails only at times, which the simulator cannot give, so its failures are injected."""

import contextlib

import pytest

from harness.model.outcome import Check, Outcome
from harness.model.profile import Profiled
from harness.orchestration import sweeping
from harness.referee import Referee
from tests.kernel_mcp.support import VISIBLE_ONLY, kernel


@pytest.fixture
def fail_once(monkeypatch):
    def call(agent, tool, candidate, status, **more):
        outcome = Outcome(status=status, message="y[5] is wrong.", busy_s=1.5, **more)
        with monkeypatch.context() as patch:
            patch.setattr(Referee, "evaluate", lambda *_: outcome)
            patch.setattr(Referee, "profile", lambda *_: Profiled(outcome=outcome))
            return agent.call(tool, candidate=candidate)

    return call


@pytest.mark.parametrize(
    ("tool", "status"), [("validate", "wrong_result"), ("time", "runtime_error"), ("profile", "wrong_result")]
)
def test_a_leader_that_fails_a_later_call_cannot_win(agent, fail_once, tool, status):
    agent.submit(16)
    assert agent.submit(128)["is_best"]
    assert "cannot win" in fail_once(agent, tool, "c2", status)["disqualified"]
    assert (agent.folder / "best.cu").read_text() == kernel(16)
    assert ["disqualified" in entry for entry in agent.call("status")["history"]] == [False, True]
    assert "rejected since" in agent.call("submit", candidate="c2")["next"]
    final = agent.call("finish")
    assert final["leader"]["candidate"] == "c1"
    assert final["audit"]["rejected_leaders"] == [{"iteration": 2, "candidate": "c2"}]


def test_a_kernel_that_has_failed_once_is_rejected_though_it_passed_since(agent, fail_once):
    name = agent.compile()
    assert "disqualified" not in fail_once(agent, "time", name, "wrong_result")
    timed = agent.call("time", candidate=name)
    assert (timed["verdict"], timed["next"][:6]) == ("faster", "Fix it")
    assert "y[5] is wrong." in timed["disqualified"]
    seconds = agent.used()["device_seconds"]
    reply = agent.call("submit", candidate=name)
    assert (reply["status"], reply["error"]) == ("wrong_result", "y[5] is wrong. A call of time found this.")
    assert (agent.used()["submissions"], agent.used()["device_seconds"]) == (1, seconds)


@pytest.mark.parametrize("status", ["timeout", "unstable", "unsupported", "runtime_error"])
def test_what_may_be_the_machines_doing_leaves_a_leader_standing(agent, fail_once, status):
    agent.submit()
    assert "disqualified" not in fail_once(
        agent, "time", "c1", status, may_be_the_machine=status == "runtime_error"
    )
    assert agent.call("status")["leader"]["candidate"] == "c1"


def test_only_an_audit_that_follows_a_fault_is_told_so(agent, monkeypatch):
    told, auditing = [], Referee.auditing

    @contextlib.contextmanager
    def listening(*arguments):
        with auditing(*arguments) as audit:
            yield lambda leader, follows: told.append(follows) or audit(leader, follows)

    monkeypatch.setattr(Referee, "auditing", listening)
    agent.submit(16)
    agent.submit(128, VISIBLE_ONLY)
    assert (agent.call("finish")["leader"]["candidate"], told) == ("c1", [False, True])


def test_a_sanitizers_finding_disqualifies_under_its_own_name_and_keeps_its_caveat(agent, fail_once):
    agent.submit()
    race = Check(name="racecheck", result="failed", caveat="It may be false.")
    fail_once(agent, "validate", "c1", "runtime_error", checks=(race,))
    agent.call("finish")
    (rejected,) = agent.evidence("summary.json")["audit"]["rejected_leaders"]
    assert (rejected["checks"]["racecheck"], rejected["caveats"]) == ("failed", ["It may be false."])


@pytest.mark.parametrize("role", ["leader", "candidate"])
def test_a_leader_that_fails_in_a_sweep_cannot_win(agent, monkeypatch, role):
    evaluate = sweeping.run_evaluation
    failures = {
        "leader": Outcome(status="unstable", leader_failed=True),
        "candidate": Outcome(status="wrong_result"),
    }

    def failing(devices, job):
        played = getattr(job, role)
        return failures[role] if played and played.source == kernel(16) else evaluate(devices, job)

    agent.submit(16)
    monkeypatch.setattr(sweeping, "run_evaluation", failing)
    assert "c1 passed submit" in agent.call("tune", candidate="c1", values=["THREADS=16,128"])["disqualified"]
    assert agent.call("status")["leader"]["candidate"] == "c0"


def test_a_sweep_won_by_a_kernel_that_has_failed_does_not_advise_submitting_it(agent, fail_once):
    slow, flaky = agent.compile(16), agent.compile(128)
    fail_once(agent, "time", flaky, "wrong_result")
    reply = agent.call("tune", candidate=slow, values=["THREADS=16,128"])
    assert (reply["candidate"], reply["next"][:6]) == (flaky, "Fix it")
    assert "has failed before" in reply["disqualified"]
