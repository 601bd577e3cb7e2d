import json
import shutil

import pytest

from harness.model.ratio import Ratio
from harness.model.vendor_times import VendorTimes
from kernel_mcp.evidence.folder import Difference, RunFolder
from kernel_mcp.store import sessions
from tests.kernel_mcp.support import RIGHT, UNSUPPORTED, command, copy_of_task, kernel, until


def test_a_sweep_charges_each_variant_and_returns_the_fastest_right_one_as_a_free_candidate(agent):
    name = agent.compile(8, f"static_assert(THREADS != 2); if (THREADS != 128) {RIGHT}")
    reply = agent.call("tune", candidate=name, values=["THREADS=2,4,64,128"])
    assert (reply["candidate"], reply["values"], reply["verdict"]) == ("c2", {"THREADS": "64"}, "faster")
    assert reply["speedup_vs_original"] > 2
    assert [variant["values"] for variant in reply["variants"]] == ["THREADS=64", "THREADS=4"]
    assert [(failure["status"], failure["first"]) for failure in reply["failures"]] == [
        ("compile_error", "THREADS=2"),
        ("wrong_result", "THREADS=128"),
    ]
    used = agent.used()
    assert (used["tune"], used["compile"], used["time"], used["submissions"]) == (4, 1, 0, 0)
    winner = agent.call("status", candidate="c2")
    assert "#define THREADS 64\n" in winner["source"]
    assert winner["results"]["tune"]["verdict"] == "faster"
    assert agent.call("status")["leader"]["candidate"] == "c0"
    assert agent.call("submit", candidate="c2")["is_best"]


def test_variants_that_fail_alike_but_for_their_numbers_are_one_cause(agent):
    reply = agent.call("tune", candidate=agent.compile(8, RIGHT), values=["THREADS=64,2048,4096"])
    (failure,) = reply["failures"]
    assert (failure["count"], failure["first"]) == (2, "THREADS=2048")
    assert "2048" in failure["error"]


def test_a_sweep_that_does_not_fit_is_refused_whole_and_a_smaller_one_runs(session):
    agent = session(tune=3)
    refusal = agent.refused("tune", candidate="c0", values=["THREADS=1,2,4,8"])
    assert "has 3 left, and this needs 4" in refusal
    assert agent.used()["tune"] == 0
    assert agent.call("tune", candidate="c0", values="THREADS=1,2,4")["values"] == {"THREADS": "4"}
    assert "is spent: 3 of 3" in agent.refused("tune", candidate="c0", values=["THREADS=8"])


def test_a_sweep_that_the_original_wins_adds_no_candidate(agent):
    name = agent.compile(64)
    reply = agent.call("tune", candidate=name, values=["THREADS=8,64"])
    assert reply["candidate"] == name
    assert "already has the best" in reply["next"]


def test_a_candidate_that_does_not_compile_can_be_tuned_into_one_that_does(agent):
    name = agent.compile(4096)
    reply = agent.call("tune", candidate=name, values=["THREADS=32"])
    assert (reply["status"], reply["candidate"]) == ("ok", "c2")
    assert "speedup_vs_original" not in reply


@pytest.mark.parametrize(
    ("statement", "status", "charged"), [("", "wrong_result", 2), (UNSUPPORTED, "unsupported", 0)]
)
def test_a_sweep_with_no_right_variant_has_no_winner(agent, statement, status, charged):
    name = agent.compile(8, statement)
    reply = agent.call("tune", candidate=name, values=["THREADS=8,16"])
    assert (reply["status"], reply["candidate"], agent.used()["tune"]) == (status, name, charged)
    assert "No variant passed" in reply["error"]
    assert ("failures" in reply) == bool(charged)


def test_a_profile_counts_one_block_in_the_singular(agent):
    findings = agent.call("profile", candidate=agent.compile(32))["findings"]
    assert any("affine has 1 block for" in finding["text"] for finding in findings)


def test_a_profile_of_many_launches_fits_and_is_kept_whole(agent):
    launch = "// @launch affine<<<1, THREADS>>>(x, y, n)\n"
    name = agent.call("compile", source=kernel(8).replace(launch, launch * 9))["candidate"]
    reply = agent.call("profile", candidate=name)
    assert (len(reply["launches"]), "shortened" in reply) == (6, False)
    assert "Of 9 launches" in reply["cut"]
    assert 1 <= len(reply["findings"]) <= 3
    until((agent.folder / "profiles/profile-1.json").exists)
    kept = agent.evidence("profiles/profile-1.json")
    assert (kept["candidate"], len(kept["launches"]), kept["timer"]) == (name, 9, "model")


def test_a_profilers_report_is_published_verified_and_rebuilt(agent, manager):
    agent.call("profile", candidate="c0")
    (manager.results.store / "a.ncu-rep").write_bytes(b"a report")
    with manager.results.write() as db:
        db.execute("update profiles set report = 'a.ncu-rep' where session = ?", [agent.session])
    agent.call("finish")
    report = agent.folder / "profiles/profile-1.ncu-rep"
    assert report.read_bytes() == b"a report"
    report.write_bytes(b"another")
    assert (
        Difference("profiles/profile-1.ncu-rep", "altered")
        in RunFolder(manager.results, agent.session).differences()
    )
    shutil.rmtree(report.parent)
    command("verify", agent.folder, "--rebuild")
    assert report.read_bytes() == b"a report"


def test_a_vendor_call_that_cannot_run_is_explained_in_the_brief_and_the_evidence(serve, tmp_path):
    task = copy_of_task(tmp_path, task=("initial =", 'vendor = "vendor.py"\ninitial ='))
    (task / "vendor.py").write_text('"""A library."""\nimport torch\ndef vendor(x, y): pass\n')
    agent = serve(tasks={"affine": task})
    vendor = {"name": "A library", "status": "unavailable", "reason": "A vendor call needs a GPU."}
    assert agent.start()["vendor"] == vendor
    assert "speedup_vs_vendor" not in agent.submit()
    summary = agent.evidence("summary.json")
    assert (summary["vendor"], summary["speedup_vs_vendor"]) == (vendor, None)


def vendor_times(milliseconds, speedup):
    ratio = Ratio(value=speedup, low=speedup, high=speedup)
    return VendorTimes(
        name="a call", status="measured", library="a 1", case_ms={1: milliseconds}, speedup=ratio
    )


def test_replies_compare_with_the_locks_vendor_times_until_the_audit_has_its_own(agent, manager):
    """The simulator times no vendor call, so the record is given the times that a GPU would have put there."""
    with manager.results.write() as db:
        lock = sessions.find_session(db, agent.session).lock
        sessions.update_session(
            db, agent.session, lock=lock.model_copy(update={"vendor": vendor_times(0.5, 0.25)})
        )
    assert [case.get("vendor_ms") for case in agent.start()["cases"]] == [None, 0.5]
    reply = agent.submit()
    assert reply["cases"][0]["vendor_ms"] == 0.5
    assert reply["speedup_vs_vendor"] == pytest.approx(reply["speedup"] / 4, rel=1e-3)
    agent.call("finish")
    with manager.results.write() as db:
        audit = sessions.read_session_state(db, agent.session).leader.audit
        sessions.record_audit(db, agent.session, 1, audit.beside(vendor_times(0.75, 3.0)))
    assert agent.call("finish")["leader"]["speedup_vs_vendor"] == 3.0
    summary = json.loads((agent.folder / "summary.json").read_text())
    assert (summary["speedup_vs_vendor"], summary["cases"][1]["vendor_ms"]) == (3.0, 0.75)
    assert "3.00× the speed of the vendor call: a call (a 1)" in command("runs", agent.folder).output

    wrong_there = VendorTimes(name="a call", status="failed", kernel_failed=True)
    assert audit.beside(VendorTimes(name="a call", status="failed")).passed
    assert not audit.beside(wrong_there).passed
