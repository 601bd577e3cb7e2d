import re
from pathlib import Path

import pytest

from tests.kernel_mcp.support import AFFINE, command, kernel, real_server, report


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fast.cu").write_text(kernel(32))


def test_a_server_uses_the_operators_artifacts_and_the_evidence_says_so(results):
    built = report("precompile", "fast.cu", "--arch", "9.0", "--out", "art", "--tune", "THREADS=32,64")
    assert [(each["values"], each["arch"]) for each in built] == [
        ({}, "sm_90a"),
        ({"THREADS": "64"}, "sm_90a"),
    ]
    with real_server(results, "--artifacts", Path("art").resolve()) as agent:
        agent.start()
        replies = [agent.call("compile", source=kernel(threads)) for threads in (64, 16)]
        assert [reply.get("precompiled_with") for reply in replies] == [built[0]["toolchain"], None]
        assert agent.call("submit", candidate=replies[0]["candidate"])["is_best"]
        history = agent.evidence("history.json")
    assert [(entry["precompiled"], entry["toolchain"]) for entry in history][1] == (
        True,
        built[0]["toolchain"],
    )
    assert not history[0]["precompiled"]


def test_it_prints_each_kernels_registers_and_spills():
    words = ("precompile", "fast.cu", "--arch", "sm_90", "--out", "art")
    (built,) = report(*words)[0]["kernels"]
    assert f"  {built['kernel']}: {built['registers']} registers, 0 bytes spilled\n" in command(*words).stdout


def test_a_diagnostic_has_a_line_only_if_one_is_known():
    Path("a.cu").write_text(kernel(32, "oops"))
    Path("b.cu").write_text(kernel(32, "__shared__ int big[99999]; big[x[i]] = i; y[i] = big[i];"))
    said = command("precompile", "a.cu", "b.cu", "--arch", "sm_90", "--out", "art", exit_code=1).stdout
    assert re.search(r"^a\.cu:\d+: error: .*oops", said, re.MULTILINE)
    assert re.search(r"^b\.cu: error: .*too much shared data", said, re.MULTILINE)


def test_try_says_when_it_ran_an_artifact():
    command("precompile", "fast.cu", "--arch", "sm_90", "--out", "art")
    assert (
        "Precompiled with NVRTC"
        in command("try", AFFINE, "fast.cu", "--device", "sim", "--artifacts", "art").stdout
    )


def test_a_file_that_does_not_compile_fails_and_leaves_the_others_built():
    Path("broken.cu").write_text(kernel(32, "oops"))
    built = report("precompile", "broken.cu", "fast.cu", "--arch", "sm_90", "--out", "art", exit_code=1)
    assert [each["status"] for each in built] == ["compile_error", "ok"]
    assert [Path(built[1]["artifact"]).name] == [file.name for file in Path("art").iterdir()]


def test_an_unknown_architecture_is_refused_with_the_choices():
    assert (
        "Choose from"
        in command("precompile", "fast.cu", "--arch", "hopper", "--out", "art", exit_code=2).stderr
    )
    assert not Path("art").exists()
