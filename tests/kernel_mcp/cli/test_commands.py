"""Exit 0 is success, 1 a failed check and 2 bad input, with or without --json."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernel_mcp
from harness.backends.choice import has_nvidia_gpu
from kernel_mcp.catalog import EXAMPLES
from tests.kernel_mcp.support import AFFINE, VISIBLE_ONLY, WRONG, command, copy_of_task, kernel, report

SIM = ("--device", "sim")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A user's project, whose own modules have our packages' names."""
    monkeypatch.chdir(tmp_path)
    for name in ("harness", "budgets"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')\n")


def written(source):
    Path("my kernel.cu").write_text(source)
    return "my kernel.cu"


def test_the_demo_plays_a_whole_session_whose_cases_replay():
    said = command("demo", *SIM).stdout
    for words in ("recorded attempts", "was rejected", "An eighth submission was refused", "timer: model"):
        assert words in said
    run = Path("results/run-001").resolve()
    summary = report("runs", run)
    assert f"Winner after the audit: attempt {summary['best_iteration']}," in said
    assert f"Evidence: {run}" in said
    statuses = [change["status"] for change in summary["candidate_changes"]]
    assert (len(statuses), statuses.count("ok")) == (7, 6)
    command("verify", run)
    assert [each["status"] for each in report("replay", *run.glob("best-case-*.json"), *SIM)] == ["ok"] * 3


def test_the_installed_command_works_beside_a_users_own_harness_and_budgets():
    program = Path(sys.executable).with_name("kernel-mcp")
    done = subprocess.run([program, "check", AFFINE, *SIM, "--json"], capture_output=True, check=True)
    found = json.loads(done.stdout)
    assert (found["ok"], found["timer"], list(found["baseline_ms"])) == (True, "model", ["1"])


def test_a_terminal_that_is_not_utf8_still_gets_the_result():
    program = [Path(sys.executable).with_name("kernel-mcp"), "try", AFFINE, AFFINE / "initial.cu", *SIM]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert b"1.00?" in subprocess.run(program, capture_output=True, check=True, env=ascii_only).stdout


def test_the_version_is_printed():
    assert kernel_mcp.__version__ in command("--version").stdout


def test_check_passes_a_fair_task_and_fails_an_unfair_one(tmp_path):
    assert "affine is fair" in command("check", AFFINE / "task.toml", *SIM).stdout
    unfair = copy_of_task(tmp_path, task=("integers(-500, 500)", "zeros"))
    found = report("check", unfair, *SIM, exit_code=1)
    assert (found["ok"], "doing nothing" in found["error"]) == (False, True)


def test_doctor_passes_the_simulator_with_a_warning():
    found = report("doctor", *SIM)
    results = {check["check"]: check["result"] for check in found["checks"]}
    assert (found["ok"], results["device"], results["a test kernel"]) == (True, "warning", "ok")


def test_doctor_fails_a_device_that_is_not_there():
    said = command("doctor", "--device", "cuda:99", exit_code=1).stdout
    assert any(line.split()[:2] == ["device", "failed"] for line in said.splitlines())


@pytest.mark.skipif(has_nvidia_gpu(), reason="there is an NVIDIA GPU")
def test_without_a_gpu_auto_takes_the_simulator_and_says_so():
    result = command("try", AFFINE, written(kernel(32, "oops")), exit_code=1)
    assert "No NVIDIA GPU found" in result.stderr
    assert "my kernel.cu:7: error" in result.stdout


def test_try_times_a_file_and_keeps_no_results():
    assert "ok, faster" in command("try", AFFINE, written(kernel()), *SIM).stdout
    assert not Path("results").exists()


def test_try_fails_a_wrong_kernel():
    found = report("try", AFFINE, written(kernel(32, WRONG)), *SIM, exit_code=1)
    assert (found["status"], found["timer"], "speedup" in found) == ("wrong_result", "model", False)


def test_try_with_audit_fails_a_kernel_that_suits_only_the_visible_cases():
    found = report("try", AFFINE, written(kernel(128, VISIBLE_ONLY)), "--audit", *SIM, exit_code=1)
    assert (found["status"], found["audit"][0]["result"]) == ("ok", "failed")
    assert "n=173" in found["audit"][0]["detail"]


def test_try_tells_a_fault_in_the_audit_from_a_want_of_speed():
    def last_line(file):
        return command("try", AFFINE, file, "--audit", *SIM, exit_code=1).stdout.splitlines()[-1]

    assert last_line(written(kernel(128, VISIBLE_ONLY))) == "It failed the audit, so it cannot win."
    assert last_line(AFFINE / "initial.cu").startswith("The audit found no fault, but it is not faster")


def test_runs_lists_sessions_with_their_timer(run):
    (listed,) = report("runs", "--results", run.parent)
    assert (listed["run_id"], listed["attempt_count"], listed["timer"]) == ("run-001", 7, "model")
    said = command("runs", "--results", run.parent).stdout
    assert "7/7" in said
    assert "no GPU measurement" in said


def test_runs_shows_an_agents_words_as_text(run):
    said = command("runs", run).stdout
    assert "[red]change 1\ufffd[2J" in said
    assert "Best: iteration 5" in said


def test_a_run_is_found_by_id_number_or_folder(run, monkeypatch):
    for words in (["run-001", "--results", run.parent], ["1", "--results", run.parent], [f"{run}/"]):
        assert report("runs", *words)["run_id"] == "run-001"
    for folder, name in ((run, "."), (run.parent, "run-001")):
        monkeypatch.chdir(folder)
        assert report("runs", name)["run_id"] == "run-001"


def test_finish_closes_a_session_that_its_agent_left_open_once(agent):
    said = command("finish", agent.folder, "--reason", "not UTF-8: caf\udce9").stdout
    assert "Stopped: not UTF-8: caf?" in said
    assert report("finish", agent.folder)["stop_reason"] == "not UTF-8: caf?"
    assert "is closed" in agent.refused("submit", candidate="c0")


def test_grant_says_what_it_gave(run):
    said = command("grant", run, "--submissions", 2, "--limit", "time=5").stdout
    assert said == "run-001 is open again: time 1 of 25 used, submissions 7 of 9 used.\n"
    assert "opens trial 2" in command("grant", run, "--new-trial").stdout
    assert len(json.loads((run / "summary.json").read_text())["grants"]) == 3


def test_every_case_replays_from_a_copy_of_the_run_alone_and_a_wrong_kernel_does_not(played, tmp_path):
    run = shutil.copytree(played.folder, tmp_path / "sent to a friend")
    files = sorted(run.glob("best-case-*.json"))
    replayed = report("replay", *files, *SIM)
    assert [(each["status"], each["timer"]) for each in replayed] == [("ok", "model")] * 2
    assert replayed[1]["latency_ms"] == pytest.approx(
        played.evidence("summary.json")["best_geometric_mean_ms"]
    )
    shutil.copy(run / "candidate-2.cu", run / "best.cu")
    assert "wrong_result" in command("replay", files[0], *SIM, exit_code=1).stdout


BAD_INPUT = [
    (["optimise"], "No such command"),
    (["serve", "nowhere"], "histogram_u8, matmul_f32, "),
    (["serve", "broken"], "descripton"),
    (["serve", AFFINE, "twin/affine"], "both named affine"),
    (["serve", AFFINE, "--device", "gpu"], "There is no device 'gpu'"),
    (["serve", AFFINE, "--limit", "tme=5"], "Did you mean time?"),
    (["serve", AFFINE, "--max-iterations", "0"], "above 0"),
    (["serve", AFFINE, "--budget", "quik"], "default, quick, arena"),
    (["serve", AFFINE, "--agent", "a/b"], "cannot be an agent's name"),
    (["serve", AFFINE, "--results", "harness.py"], "is a file"),
    (["serve", AFFINE, "--results", "harness.py/results"], "harness.py is not a folder"),
    (["serve", AFFINE, "--results", "~no-such-user/results"], "no-such-user"),
    (["serve", "~no-such-user/task"], "no-such-user"),
    (["demo", "--device", "gpu"], "There is no device"),
    (["demo", "--results", "harness.py/results"], "harness.py is not a folder"),
    (["doctor", "--device", "gpu"], "There is no device"),
    (["check", "broken"], "descripton"),
    (["check", "."], "has no task.toml"),
    (["check", "~no-such-user/task"], "no-such-user"),
    (["check", "x" * 5000], "too long"),
    (["try", AFFINE, "absent.cu"], "does not exist"),
    (["try", AFFINE, "empty.cu"], "empty.cu"),
    (["runs"], "Give the server's folder with --results"),
    (["runs", "~no-such-user/run-001"], "no-such-user"),
    (["runs", "9" * 5000, "--results", "moved results"], "There is no run"),
    (["runs", "caf\udce9", "--results", "moved results"], "There is no run"),
    (["grant", "moved results/run-001"], "Give either"),
    (["grant", "moved results/run-001", "--new-trial", "--submissions", "1"], "Give either"),
    (["grant", "moved results/run-001", "--submissions", "-1"], "above 0"),
    (["grant", "moved results/run-001", "--limit", "time=5"], "Add --limit submissions=N"),
    (["grant", "moved results/run-001", "--limit", "wall_minutes=5"], "Cannot add to wall_minutes"),
    (["finish", "moved results/run-002"], "There is no run 'run-002'"),
    (["finish", "moved results/run-001", "--device", "gpu"], "There is no device"),
    (["verify", "moved results/run-002"], "kernel-mcp runs"),
    (["replay", "absent.json"], "absent.json"),
    (["replay", "moved results/run-001/summary.json"], "summary.json"),
    (["replay", "harness.py"], "harness.py"),
]


@pytest.mark.parametrize(
    ("words", "cause"), BAD_INPUT, ids=[f"{n}-{w[0]}" for n, (w, _) in enumerate(BAD_INPUT)]
)
def test_bad_input_exits_2_with_its_cause_and_changes_nothing(run, tmp_path, words, cause):
    copy_of_task(tmp_path, "broken", task=("description", "descripton"))
    copy_of_task(tmp_path / "twin")
    Path("empty.cu").touch()
    result = command(*words, exit_code=2)
    assert cause in result.stderr
    assert result.stdout == ""
    assert not Path("results").exists()
    command("verify", run)


def test_try_blames_the_case_and_not_a_workspace_when_the_buffers_alone_do_not_fit():
    attempt = EXAMPLES / "prefix_scan_i32/attempts/01_look_back.cu"
    said = command("try", "prefix_scan_i32", attempt, "--device", "sim", exit_code=2).output
    assert "It needs a GPU." in said
    assert "Workspace" not in said


def test_a_case_that_only_just_does_not_fit_is_not_said_to_be_over_its_own_size():
    attempt = EXAMPLES / "histogram_u8/attempts/01_bins_by_lane.cu"
    said = command("try", "histogram_u8", attempt, "--device", "sim", exit_code=2).output
    assert "its buffers take just over the 0.0671 GB that can be simulated" in said
