import json
import re

from harness.model.errors import MachineError
from harness.referee import Referee
from kernel_mcp.session.closing import AUDIT_TRIES
from tests.kernel_mcp.support import NULL_WRITE, RIGHT, VISIBLE_ONLY, copy_of_task, kernel, report, until

# The holdout's size, its inputs and its answers, unless they are part of a longer number or a name.
SECRET = re.compile(r"(?<![\w.-])(173|77[01]\d\d|231[0-3]\d\d)(?![\w.])")


def everything_told(agent):
    """Every reply so far, and whatever else the agent can still ask for."""
    agent.soon("start_session").result()
    agent.call("list_tasks")
    for entry in agent.call("status")["history"]:
        for tool in ("status", "submit", "validate", "time", "profile"):
            agent.soon(tool, candidate=entry["candidate"]).result()
    agent.refused("profile", candidate="c0", case=2)
    texts = [
        agent.ask("read_resource", each.uri).contents[0] for each in agent.ask("list_resources").resources
    ]
    # The picture's words, which its SVG twin holds as text or as comments.
    drawn = re.findall(r"<!--(.*?)-->|>([^<>]+)</text>", (agent.folder / "heatmap.svg").read_text())
    assert drawn
    return "\n".join([*agent.heard, *(getattr(text, "text", "") for text in texts), *map("".join, drawn)])


def test_the_audit_falls_back_past_every_leader_that_fails_and_says_nothing_of_the_holdout(agent):
    tell = 'if (n > 128 || x[i] > 500) printf("%d %d\\n", n, x[i]);'
    for threads, statement in [
        (16, f"{tell} {RIGHT}"),
        (32, f"{tell} if (n > 128) {NULL_WRITE} {RIGHT}"),
        (128, f"{tell} y[i] = 3 * (short)x[i] + 1;"),
    ]:
        assert agent.submit(threads, statement)["is_best"]
    final = agent.call("finish")
    assert (final["leader"]["iteration"], final["audit"]["status"]) == (1, "passed")
    assert final["audit"]["rejected_leaders"] == [{"iteration": n, "candidate": f"c{n}"} for n in (2, 3)]
    assert agent.read("best.cu").text == kernel(16, f"{tell} {RIGHT}")

    told = everything_told(agent)
    assert SECRET.findall(told) == []
    details = [
        row["detail"] for row in report("runs", agent.folder)["audit_details"] if row["result"] == "failed"
    ]
    assert len(details) == 2
    for detail in details:  # The operator is told, which also shows that the search can find a leak.
        assert SECRET.search(detail)
        assert detail.partition("): ")[2][:40] not in told
    for file in agent.folder.glob("*.json*"):
        assert SECRET.findall(file.read_text()) == [], file.name


def test_when_every_leader_fails_the_starting_kernel_stands(agent):
    agent.submit(128, VISIBLE_ONLY)
    final = agent.call("finish")
    assert (final["leader"]["candidate"], final["audit"]["status"]) == ("c0", "no_winner")
    assert (agent.folder / "best.cu").read_text() == kernel(1)
    assert agent.evidence("summary.json")["speedup_vs_baseline"] == 1


def test_a_holdout_is_refused_like_a_case_that_does_not_exist(agent):
    holdout, absent = (agent.refused("profile", candidate="c0", case=case) for case in (2, 3))
    assert holdout.replace("2", "3") == absent


def test_a_task_that_is_broken_in_its_holdout_tells_only_the_operator_why(serve, tmp_path, caplog):
    tasks = {
        "unread": copy_of_task(tmp_path, "unread", task=("integers(77000, 77100)", "integers(77100, 77000)")),
        "unfair": copy_of_task(tmp_path, "unfair", initial=(RIGHT, VISIBLE_ONLY)),
    }
    agent = serve(tasks=tasks)
    agent.call("list_tasks")
    for name in tasks:
        caplog.clear()
        assert "kernel-mcp check" in agent.refused("start_session", task=name)
        assert SECRET.search(caplog.text)
    assert SECRET.findall("\n".join(agent.heard)) == []


def test_an_audit_that_cannot_be_completed_leaks_nothing_names_no_winner_and_can_be_run_again(
    serve, tmp_path
):
    flag = tmp_path / "broken"
    failing = (
        f"    if __import__('os').path.exists({str(flag)!r}):\n        raise ValueError(f'{{n}} {{x[0]}}')\n"
    )
    task = copy_of_task(tmp_path, reference=("    return", f"{failing}    return"))
    agent = serve(tasks={"affine": task})
    agent.start()
    agent.submit()
    flag.touch()
    for _ in range(AUDIT_TRIES - 1):
        assert "Call finish to try again" in agent.refused("finish")
    final = agent.call("finish")
    assert (final["termination"], final["leader"]["candidate"]) == ("error", "c0")
    assert agent.evidence("summary.json")["status"] == "failed"
    assert SECRET.findall(everything_told(agent)) == []
    flag.unlink()
    summary = report("finish", agent.folder)
    assert (summary["status"], summary["best_iteration"]) == ("complete", 1)


def test_an_audit_that_meets_a_shutdown_costs_none_of_its_tries(agent, monkeypatch):
    def shutting_down(*_):
        raise MachineError("The server is shutting down.")

    agent.submit()
    with monkeypatch.context() as patch:
        for method in ("warm_up", "auditing"):
            patch.setattr(Referee, method, shutting_down)
        for _ in range(AUDIT_TRIES):
            assert "shutting down" in agent.refused("finish")
    assert agent.call("finish")["audit"]["status"] == "passed"


def test_closing_frees_the_memory_of_its_candidates_binaries(agent, manager):
    def in_memory():
        return {
            each.source for each in manager.referee._builder.recent.values() if "to be freed" in each.source
        }

    agent.submit(32, f"/* to be freed */ {RIGHT}")
    assert len(in_memory()) == 1
    agent.call("finish")
    assert not in_memory()


def test_closing_waits_for_a_submission_in_flight_and_audits_it(agent, manager):
    name = agent.compile()
    with manager.results.locks.hold(f"{agent.session}/turn"):
        submission = agent.soon("submit", candidate=name)
        until(lambda: agent.used()["submissions"])
        finish = agent.soon("finish")
        until(lambda: agent.call("status")["state"] == "closing")
        assert not finish.done()
    assert submission.result()["iteration"] == finish.result()["audit"]["iteration"] == 1
    assert len(json.loads(agent.read("history").text)) == 2
