"""One session of CUDA with host launchers on the simulator, and all that can be done with its winner."""

import json
import shutil
import sqlite3

import pytest
from mcp import MCPError

from kernel_mcp.api import read_results
from tests.kernel_mcp.host_sources import LAUNCHER, TRITON, larger_task, require
from tests.kernel_mcp.support import command, kernel, real_server, report

SLOWER = LAUNCHER.replace("THREADS 128", "THREADS 8")
WRONG = LAUNCHER.replace("three = 3", "three = 4")


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    require("cuda")
    folder = tmp_path_factory.mktemp("launchers")
    (folder / "mine.cu").write_text(SLOWER)
    with real_server(folder / "results", "--workspace", folder, task=larger_task(folder)) as agent:
        agent.brief, replies = agent.start(), {}

        def call(name, tool, **arguments):
            replies[name] = agent.patiently(tool, **arguments)
            return replies[name].get("candidate")

        call("python", "compile", source=TRITON)
        call("misspelt", "compile", source=LAUNCHER.replace("cudaFree(sums.data)", "cudaFree(sum.data)"))
        call("aborted", "compile", source=LAUNCHER.replace("cudaFree(sums.data)", "abort()"))
        slower = call("compile", "compile", path="mine.cu")
        call("profile", "profile", candidate=slower)
        call("first", "submit", candidate=slower)
        call("wrong", "submit", candidate=call("edit", "compile", source=WRONG))
        tuned = call("tune", "tune", candidate=slower, values=["THREADS=128"])
        call("second", "submit", candidate=tuned)
        call("finish", "finish")
        agent.replies, agent.best = replies, agent.read("best.cu").text
        with pytest.raises(MCPError, match=r"Read best\.cu"):
            agent.read("best.py")
    return agent


@pytest.fixture
def copy(hosted, tmp_path):
    return shutil.copytree(hosted.results, tmp_path / "results") / hosted.session


def test_the_brief_teaches_the_tasks_own_entry_point_and_no_language_that_needs_a_gpu(hosted):
    brief = hosted.brief
    assert (brief["languages"], list(brief["host_code"])) == (["device", "cuda"], ["cuda", "rules"])
    assert "void launch(const int32_t* x, int32_t* y, int32_t n)" in brief["host_code"]["cuda"]
    assert "kernel://guide/triton" not in brief["guides"]


def test_python_is_unsupported_on_the_simulator_and_costs_nothing(hosted):
    reply = hosted.replies["python"]
    assert (reply["status"], reply["language"]) == ("unsupported", "python")
    assert "It needs a GPU" in reply["error"]
    assert {entry["used"] for entry in reply["budget"].values()} == {0}


def test_a_build_error_has_its_line_and_takes_no_device_time(hosted):
    reply = hosted.replies["misspelt"]
    assert (reply["status"], reply["language"], reply["diagnostics"][0]["line"]) == (
        "compile_error",
        "cuda",
        31,
    )
    assert reply["budget"]["device_seconds"]["used"] == 0


def test_compile_runs_the_host_code_and_charges_the_device_for_that(hosted):
    aborted, compiled = hosted.replies["aborted"], hosted.replies["compile"]
    assert aborted["status"] == "compile_error"
    assert "ended its process" in aborted["diagnostics"][0]["message"]
    assert 0 < aborted["budget"]["device_seconds"]["used"] < compiled["budget"]["device_seconds"]["used"]
    assert (compiled["status"], compiled["language"], len(compiled["kernels"])) == ("ok", "cuda", 2)


def test_a_profile_lists_both_launches(hosted):
    assert {launch["kernel"] for launch in hosted.replies["profile"]["launches"]} == {"accumulate", "add_one"}


def test_a_score_comes_with_the_hosts_time_marked_as_unverified(hosted):
    for fields in (
        hosted.replies["second"],
        hosted.replies["finish"]["leader"],
        hosted.evidence("summary.json"),
    ):
        assert fields["host_ms"] > 0
        assert fields["library_share"] == 0
        assert "no proof" in fields["unverified"]


def test_the_fastest_right_launcher_is_the_audited_winner(hosted):
    replies = hosted.replies
    assert [replies[name]["status"] for name in ("first", "wrong", "second")] == ["ok", "wrong_result", "ok"]
    audit = replies["finish"]["audit"]
    assert (audit["status"], audit["iteration"], audit["checks"]["holdout"]) == ("passed", 3, "passed")
    assert audit["checks"]["live"] == "passed"
    assert hosted.best == (hosted.folder / "best.cu").read_text() == LAUNCHER
    assert read_results(hosted.results)[0].winner == LAUNCHER


def test_the_evidence_names_the_language_the_file_and_the_jail(hosted):
    summary, (initial, *submitted) = hosted.evidence("summary.json"), hosted.evidence("history.json")
    assert (summary["best_file"], summary["language"], summary["unconfined"]) == ("best.cu", "cuda", False)
    assert "language" not in initial
    assert {(entry["language"], entry["confinement"]) for entry in submitted} == {("cuda", "jail")}
    assert [launch["kernel"] for launch in submitted[-1]["case_runs"][1]["request"]["launches"]] == [
        "accumulate",
        "add_one",
    ]


def test_the_run_verifies_and_replays(hosted):
    assert report("verify", hosted.folder)["differences"] == []
    replayed = report("replay", hosted.folder / "best-case-1.json", "--device", "sim")
    assert replayed["latency_ms"] == pytest.approx(hosted.evidence("summary.json")["best_geometric_mean_ms"])


def test_the_report_says_what_was_judged(copy):
    command("report", copy)
    page = " ".join((copy / "report.html").read_text().split())
    assert "What was judged is the GPU work that it launched" in page
    assert "when its host code runs live" in page
    assert "+#define THREADS 128" in page
    assert "no jail" not in page
    assert "A call takes the host" in command("runs", copy).stdout


def test_the_gate_holds_a_kernel_in_any_language_to_the_winner(hosted, tmp_path):
    key, pack = tmp_path / "key", tmp_path / "affine.pack"
    command("gate", "keygen", key)
    command("gate", "approve", hosted.folder, "--key", key, "--out", pack)

    def check(source, exit_code):
        (file := tmp_path / "changed.cu").write_text(source)
        words = ["gate", "check", pack, file, "--public-key", f"{key}.pub", "--device", "sim"]
        return report(*words, exit_code=exit_code)["status"]

    assert check(kernel(128), 0) == "passed"
    assert check(WRONG, 1) == "wrong_result"


def test_a_continued_run_starts_from_the_launcher_whatever_its_candidates_may_use(copy):
    summary = report("continue", copy, "--languages", "device", "--unconfined")
    assert (summary["language"], summary["languages"], summary["unconfined"]) == ("cuda", ["device"], True)
    assert (copy.parent / summary["run_id"] / "best.cu").read_text() == LAUNCHER
    assert "no jail" in command("finish", copy.parent / summary["run_id"]).stdout
    assert "no jail" in (copy.parent / summary["run_id"] / "report.html").read_text()


def test_a_leader_in_python_has_py_files_and_the_earlier_leaders_file_goes(copy):
    """Python needs a GPU, so the record is edited to say that the winner is in it."""
    with sqlite3.connect(copy.parent / "kernel-mcp.db") as db:
        db.execute(
            "update candidates set build = json_set(build, '$.language', 'python') where source = ?",
            [LAUNCHER],
        )
    db.close()
    assert {"file": "best.cu", "problem": "out of date", "rebuilt": True} in report(
        "verify", copy, "--rebuild"
    )["differences"]
    assert [path.name for path in copy.glob("best.*")] == ["best.py"]
    assert (copy / "candidate-3.py").read_text() == LAUNCHER
    assert json.loads((copy / "summary.json").read_text())["best_file"] == "best.py"
    assert json.loads((copy / "best-case-1.json").read_text())["source"] == "best.py"


def test_a_best_py_of_the_users_own_is_kept(copy):
    (copy / "best.py").write_text("print('mine')")
    assert report("verify", copy, "--rebuild")["differences"] == [
        {"file": "best.py", "problem": "not ours", "rebuilt": False}
    ]
