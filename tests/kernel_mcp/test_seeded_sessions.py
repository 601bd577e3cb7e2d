"""A task whose value sets are seeds, from its brief to the CI gate."""

import json

import pytest

from tests.harness.seeded.support import kernel, write_task
from tests.kernel_mcp.support import command, real_server, report

RELU = "y[i] = fmaxf(x[i], 0) * 1e-6f;"


def test_a_repaired_task_is_played_replayed_verified_and_gated_with_no_values_on_disk(tmp_path):
    pytest.importorskip("torch")
    folder = write_task(tmp_path / "tiny", "x.relu() * 1e-6", RELU, holdout="normal(0, 1)", threads=1)
    with real_server(tmp_path / "results", task=folder) as caller:
        brief = caller.patiently("start_session")
        caller.session = brief["session"]
        assert "an all-zero output would pass for y" in brief["repairs"][0]
        assert brief["buffers"]["y"]["atol"] < 1e-10
        for body, status in (("y[i] = 0;", "wrong_result"), (RELU, "ok")):
            name = caller.call("compile", source=kernel(body))["candidate"]
            assert caller.patiently("submit", candidate=name)["status"] == status
        caller.patiently("finish")
    summary = caller.evidence("summary.json")
    assert summary["audit"]["status"] == "passed"
    assert brief["repairs"][0] in summary["warnings"]
    seeds = [json.loads(file.read_text()) for file in caller.results.rglob("seed.json")]
    assert (len(seeds), list(caller.results.rglob("*.bin"))) == (3, [])  # The scored case alone has sets.
    told = json.dumps(caller.heard, default=str).encode()
    told += b"".join(file.read_bytes() for file in caller.folder.iterdir() if file.is_file())
    assert not any(str(number).encode() in told for seed in seeds for number in seed.values())

    assert report("verify", caller.folder)["ok"]
    assert report("replay", caller.folder / "best-case-0.json", "--device", "sim")["status"] == "ok"
    command("export", caller.folder, "--out", tmp_path / "export")
    assert list((tmp_path / "export").glob("*.cu"))
    command("gate", "keygen", tmp_path / "key")
    command("gate", "approve", caller.folder, "--key", tmp_path / "key", "--out", tmp_path / "tiny.pack")
    (tmp_path / "zeros.cu").write_text(kernel("y[i] = 0;"))
    flags = ("--public-key", tmp_path / "key.pub", "--device", "sim")
    checked = command("gate", "check", tmp_path / "tiny.pack", tmp_path / "zeros.cu", *flags, exit_code=1)
    assert "elements of y are wrong" in checked.output
