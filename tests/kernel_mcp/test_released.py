"""What each release stored still opens whole.

In each results folder run-001 is complete, and run-002 is open with one submission. From 0.3.0, run-001 has
a submission with host code.
"""

import json
import tarfile
from pathlib import Path

import pytest

from tests.kernel_mcp.host_sources import LAUNCHER
from tests.kernel_mcp.support import WRONG, command, copy_of_task, kernel, query, real_server, report

RELEASED = Path(__file__).with_name("released")


def unpack(version, folder):
    with tarfile.open(RELEASED / f"results-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "results"


@pytest.fixture(params=["0.1", "0.2.0", "0.3.0"])
def stored(request, tmp_path):
    return unpack(request.param, tmp_path)


def test_its_runs_verify_and_read_as_they_were_written(stored):
    for run in ("run-001", "run-002"):
        assert report("verify", stored / run)["differences"] == []
        written = json.loads((stored / run / "summary.json").read_text())
        assert written.items() <= report("runs", stored / run).items()
    command("replay", stored / "run-001/best-case-1.json", "--device", "sim")


def test_its_open_session_goes_on_to_an_audited_winner(stored):
    with real_server(stored, "--agent", "second") as agent:
        assert agent.start()["budget"]["submissions"]["used"] == 1
        assert agent.submit(128)["is_best"]
        assert agent.call("finish")["audit"]["status"] == "passed"
        assert agent.session == "run-002"


@pytest.mark.parametrize("stored", ["0.1", "0.2.0"], indirect=True)
def test_a_session_from_before_host_code_keeps_to_device_code(stored):
    with real_server(stored, "--agent", "second") as agent:
        agent.start()
        assert "took no host code" in agent.call("compile", source=LAUNCHER)["error"]


def test_its_database_gains_what_judge_needs_and_keeps_its_runs(stored, tmp_path):
    task, solution = copy_of_task(tmp_path, "affine"), tmp_path / "second/affine.cu"
    solution.parent.mkdir()
    solution.write_text(kernel(64, WRONG))
    before = query(stored, "select id, state, lock from sessions")
    (judged,) = report("judge", task, solution, "--results", stored, "--device", "sim")["solutions"]
    assert (judged["agent"], judged["verdict"], judged["run_id"]) == ("second", "wrong_result", "run-003")
    assert query(stored, "select id, state, lock from sessions where id != 'run-003'") == before
    assert report("verify", stored / "run-001")["differences"] == []


@pytest.mark.parametrize(("version", "threads"), [("0.2.0", 64), ("0.3.0", 128)])
def test_its_gate_pack_still_passes_a_right_kernel_and_fails_a_wrong_one(tmp_path, version, threads):
    def check(source, exit_code):
        (tmp_path / "k.cu").write_text(source)
        pack, key = RELEASED / f"affine-{version}.pack", RELEASED / f"affine-{version}.pub"
        words = ["gate", "check", pack, tmp_path / "k.cu", "--public-key", key, "--device", "sim"]
        return report(*words, exit_code=exit_code)["status"]

    assert check(kernel(threads), 0) == "passed"
    assert check(kernel(64, WRONG), 1) == "wrong_result"
