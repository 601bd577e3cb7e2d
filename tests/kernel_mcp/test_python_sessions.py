"""One session of Triton on a GPU, and all that can be done with its winner."""

import asyncio
import json
import shutil

import pytest

from kernel_mcp.api import connect
from tests.kernel_mcp.host_sources import TRITON, larger_task, require
from tests.kernel_mcp.support import command, kernel, report

pytestmark = pytest.mark.gpu
LIBRARY = "import torch\n\n\ndef run(x):\n    return 3 * x + 1\n"


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    pytest.importorskip("triton")
    require("python", is_hardware=True)
    folder = tmp_path_factory.mktemp("triton")
    task, replies = larger_task(folder, 65536), {}
    (folder / "mine.py").write_text(TRITON)

    async def play():
        async with connect(task, "--results", folder / "results", "--workspace", folder) as agent:
            replies["brief"] = await agent.call("start_session")

            async def call(name, tool, **arguments):
                replies[name] = await agent.call(tool, session=replies["brief"]["session"], **arguments)
                return replies[name].get("candidate")

            await call("first", "submit", candidate=await call("device", "compile", source=kernel(2)))
            await call("raises", "compile", source=TRITON.replace("return y", "return z"))
            library = await call("wrapped", "compile", source=LIBRARY)
            await call("library", "time", candidate=library)
            await call("profile", "profile", candidate=library)
            await call("second", "submit", candidate=await call("compile", "compile", path="mine.py"))
            await call("finish", "finish")

    asyncio.run(play())
    return folder / "results/run-001", replies


def test_the_brief_teaches_python_and_names_its_guide(hosted):
    brief = hosted[1]["brief"]
    assert "def run(x, y, n)" in brief["host_code"]["python"]
    assert "kernel://guide/triton" in brief["guides"]


def test_an_exception_in_the_call_is_a_compile_error_with_its_line(hosted):
    reply = hosted[1]["raises"]
    assert (reply["status"], reply["language"], reply["diagnostics"][0]["line"]) == (
        "compile_error",
        "python",
        17,
    )


def test_a_librarys_kernels_are_reported_as_such(hosted):
    timed, profile = hosted[1]["library"], hosted[1]["profile"]
    assert timed["library_share"] == 1
    assert all(launch["library"] and launch["time_ms"] > 0 for launch in profile["launches"])
    assert "no proof" in profile["unverified"]


def test_a_host_that_is_slower_than_its_kernel_is_warned_of(hosted):
    reply = hosted[1]["second"]
    assert reply["host_ms"] > reply["cases"][0]["latency_ms"]
    assert "CUDA graph" in reply["host_warning"]


def test_the_winner_is_best_py_and_the_earlier_leaders_file_is_gone(hosted):
    run, replies = hosted
    audit = replies["finish"]["audit"]
    assert (replies["first"]["is_best"], audit["iteration"], audit["checks"]["live"]) == (True, 2, "passed")
    names = sorted(path.name for pattern in ("best.*", "candidate-*") for path in run.glob(pattern))
    assert names == ["best.py", "candidate-1.cu", "candidate-2.py"]
    assert json.loads((run / "summary.json").read_text())["best_file"] == "best.py"


def test_the_run_verifies_and_replays(hosted):
    assert report("verify", hosted[0])["differences"] == []
    assert report("replay", hosted[0] / "best-case-1.json")["status"] == "ok"


def test_the_gate_packs_python_and_fails_a_wrong_change(hosted, tmp_path):
    key, pack = tmp_path / "key", tmp_path / "affine.pack"
    command("gate", "keygen", key)
    command("gate", "approve", hosted[0], "--key", key, "--out", pack)
    words = ["gate", "check", pack, "--public-key", f"{key}.pub", "--threshold", "50%"]
    assert report(*words)["status"] == "passed"
    (tmp_path / "changed.py").write_text(TRITON.replace("+ 1,", "+ 2,"))
    assert report(*words, tmp_path / "changed.py", exit_code=1)["status"] == "wrong_result"


def test_a_continued_run_has_the_python_winner_as_its_baseline(hosted, tmp_path):
    run = shutil.copytree(hosted[0].parent, tmp_path / "results") / "run-001"
    summary = report("continue", run)
    assert (summary["best_file"], summary["language"]) == ("best.py", "python")
    assert (run.parent / "run-002/best.py").read_text() == TRITON
