"""Verdicts as an agent meets them."""

from tests.kernel_mcp.support import NULL_WRITE, RIGHT, WRONG, kernel


def test_a_null_write_is_a_charged_runtime_error_and_a_good_kernel_then_passes(agent):
    crashed = agent.submit(32, NULL_WRITE)
    assert (crashed["status"], crashed["line"], crashed["iteration"]) == ("runtime_error", 7, 1)
    good = agent.submit(32)
    assert (good["status"], good["is_best"], good["budget"]["submissions"]["used"]) == ("ok", True, 2)


def test_a_wrong_result_is_located(agent):
    reply = agent.call("time", candidate=agent.compile(32, WRONG))
    assert reply["status"] == "wrong_result"
    assert "n=37" in reply["error"]
    assert "[5]" in reply["error"]


def test_the_baseline_with_a_comment_is_the_same_and_does_not_lead(agent):
    reply = agent.submit(1, note="now much faster")
    assert (reply["verdict"], reply["is_best"]) == ("same", False)
    final = agent.call("finish", reason="no ideas")
    assert (final["leader"]["candidate"], final["audit"]["status"]) == ("c0", "no_winner")
    assert (agent.folder / "best.cu").read_text() == kernel(1)
    summary = agent.evidence("summary.json")
    assert (summary["termination"], summary["stop_reason"]) == ("agent_stop", "no ideas")


def test_the_leader_with_a_comment_does_not_take_its_place(agent):
    agent.submit(32)
    reply = agent.submit(32, note="again")
    assert (reply["verdict"], reply["is_best"], reply["speedup_vs_leader"]) == ("faster", False, 1)
    assert agent.call("status")["leader"]["iteration"] == 1


def test_a_candidate_that_does_not_compile_can_be_mended_with_an_edit(agent):
    broken = agent.compile(32, "oops;")
    for tool in ("validate", "time", "profile"):
        reply = agent.call(tool, candidate=broken)
        assert (reply["status"], reply["budget"][tool]["used"]) == ("compile_error", 0)
    mended = agent.call("compile", base=broken, edits=[{"old": "oops;", "new": RIGHT}])
    assert (mended["status"], mended["candidate"]) == ("ok", "c2")
    assert mended["kernels"][0]["registers"] > 0
