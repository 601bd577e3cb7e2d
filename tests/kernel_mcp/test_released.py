"""What release 0.1 stored still opens whole: run-001 is complete, and run-002 is open with one submission."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.kernel_mcp.support import command, real_server, report


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / "results-0.1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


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
