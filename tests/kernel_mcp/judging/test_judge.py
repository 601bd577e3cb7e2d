"""`kernel-mcp judge`, end to end on the simulator. One folder is judged once, across two stops, for all the tests."""

import csv
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.common.processes import python_environment
from harness.task import load_task
from harness.task.value_sets import PRACTICE, read_pool
from tests.kernel_mcp.browser import chromium, require_sound_page
from tests.kernel_mcp.judging.support import definition, generation, problem, solution_fields, write
from tests.kernel_mcp.support import MARKUP, RIGHT, VISIBLE_ONLY, WRONG, command, kernel, query, report

SLOWLY = "for (volatile int step = 0; step < 4; step = step + 1) {} "


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study")
    suite, runs, results = folder / "suite", folder / "runs", folder / "results"
    problem(suite, 1)
    problem(suite, 2, reference=("3 * x + 1", "3 * x + 2"))  # Its starting kernel is wrong, so it is refused.
    problem(suite, 3)
    definition(suite)
    samples = [kernel(32), kernel(1, SLOWLY + RIGHT), kernel(8, WRONG), f"#error {MARKUP}\n{kernel()}"]
    for sample, source in enumerate(samples):
        generation(runs / "alice", 1, source, sample)
    generation(runs / "alice", 2, kernel(32))
    generation(runs / "alice", 77, kernel(32))
    samples = [
        kernel(128, VISIBLE_ONLY),
        kernel(1, SLOWLY + VISIBLE_ONLY),
        "",
        "import torch\nclass ModelNew: ...",
    ]
    for sample, source in enumerate(samples):
        generation(runs / "bob", 1, source, sample)
    write(runs / "carol/affine_i32/=wide.cu", kernel(64))
    write(runs / "carol/affine_i32/wrong.cu", kernel(8, WRONG))
    write(runs / "tiles.json", json.dumps(solution_fields({"k.py": "run = 1"}, "tiles", language="tilelang")))
    words = ["judge", suite, runs, "--results", results, "--device", "sim"]
    started = [sys.executable, "-P", "-m", "kernel_mcp", *words]
    with subprocess.Popen(started, env=python_environment(), stderr=subprocess.PIPE, text=True) as first:
        assert any(": faster" in line or ": wrong_result" in line for line in first.stderr)
        first.terminate()
        first.communicate()
    so_far = json.loads((results / "verdicts.json").read_text())
    had_peer_files = (results / "kernelbench").exists()
    with subprocess.Popen(started, env=python_environment(), stderr=subprocess.PIPE, text=True) as second:
        assert any("alice on" in line for line in second.stderr)
        second.kill()
    before = query(results, "select key, ruling from solutions where ruling not null")
    resumed = command(*words)
    summary = json.loads((results / "verdicts.json").read_text())
    rows = {(each["agent"], each["solution"].removeprefix("level_1_")): each for each in summary["solutions"]}
    return SimpleNamespace(**locals())


def sample(judged, agent, number, problem=1):
    return judged.rows[agent, f"problem_{problem}_sample_{number}_kernel.py"]


def test_each_solution_gets_its_verdict_and_reason(judged):
    expected = {
        ("alice", 0): ("faster", "Correct, at"),
        ("alice", 1): ("slower", "Correct, at 0."),
        ("alice", 2): ("wrong_result", "y[5]"),
        ("alice", 3): ("compile_error", f"Line 1: {MARKUP}"),
        ("alice", 0, 2): ("task_refused", "initial.cu"),
        ("bob", 0): ("failed_audit", "holdout"),
        ("bob", 1): ("failed_audit", "holdout"),
        ("bob", 2): ("unreadable", "is empty"),
        ("bob", 3): ("unsupported", "needs a GPU"),
    }
    for which, (verdict, words) in expected.items():
        row = sample(judged, *which)
        assert (row["verdict"], words in row["reason"]) == (verdict, True), row
        assert (row["speedup"] is not None) == (verdict in ("faster", "slower"))
    assert judged.rows["carol", "tiles"]["verdict"] == "not_installed"
    assert "pip install tilelang" in judged.rows["carol", "tiles"]["reason"]


def test_a_slower_solution_is_audited_too(judged):
    assert sample(judged, "alice", 1)["audit"]["holdout"] == "passed"
    assert sample(judged, "bob", 1)["audit"]["holdout"] == "failed"


def test_fast_p_counts_an_unanswered_task_as_failed_and_leaves_out_a_refused_one(judged):
    shares = {a["agent"]: {p: a["fast_p"][p]["share"] for p in ("0", "1")} for a in judged.summary["agents"]}
    assert shares == {
        "alice": {"0": pytest.approx(2 / 4 / 3), "1": pytest.approx(1 / 4 / 3)},
        "carol": {"0": pytest.approx(1 / 3 / 3), "1": pytest.approx(1 / 3 / 3)},
        "bob": {"0": 0, "1": 0},
    }
    notes = " ".join(judged.summary["notes"])
    assert "could not be locked: level1_002_Affine" in notes
    assert "problem_77_sample_0" in notes
    assert "fast_1.5" in judged.resumed.stdout


def test_compare_gives_the_same_fast_p_on_a_task_whose_solutions_all_have_sessions(judged):
    compared = report("compare", "--results", judged.results, "--task", "level1_001_Affine")
    shares = {a["agent"]: [a["fast_p"][p]["share"] for p in ("0", "1")] for a in compared["agents"]}
    assert shares == {"alice": [2 / 4, 1 / 4], "bob": [0, 0]}


def test_an_interruption_leaves_the_verdicts_so_far(judged):
    early, late = ([each["verdict"] for each in s["solutions"]] for s in (judged.so_far, judged.summary))
    assert (judged.first.returncode, judged.had_peer_files) == (130, False)
    assert 0 < early.count("error") < len(early)
    assert all(verdict in ("error", final) for verdict, final in zip(early, late, strict=True))


def test_a_kill_loses_no_ruling_and_repeats_no_session(judged):
    after = query(judged.results, "select key, ruling from solutions")
    assert 0 < len(judged.before) < 9
    assert set(judged.before) <= set(after)
    runs = sorted(each["run_id"] for each in judged.summary["solutions"] if each["run_id"])
    assert query(judged.results, "select id, state from sessions order by id") == [
        (run, "closed") for run in runs
    ]
    assert len(runs) == 8


def test_every_run_has_evidence_that_verifies(judged):
    for row in judged.summary["solutions"]:
        if row["run_id"]:
            command("verify", judged.results / row["run_id"])
    winner = judged.results / sample(judged, "alice", 0)["run_id"]
    assert (winner / "best.cu").read_text() == kernel(32)


def test_only_an_edited_solution_is_judged_again(judged, tmp_path):
    results = shutil.copytree(judged.results, tmp_path / "results")
    runs = shutil.copytree(judged.runs, tmp_path / "runs")
    generation(runs / "alice", 1, kernel(4, WRONG))
    again = report("judge", judged.suite, runs, "--results", results, "--device", "sim", "--workers", 2)
    changed = [
        (new["verdict"], new["run_id"])
        for old, new in zip(judged.summary["solutions"], again["solutions"], strict=True)
        if (old["verdict"], old["run_id"]) != (new["verdict"], new["run_id"])
    ]
    assert changed == [("wrong_result", "run-009")]


def test_a_failure_on_the_unseen_values_is_described_in_the_verdict_alone(judged, tmp_path):
    results, first = shutil.copytree(judged.results, tmp_path / "results"), sample(judged, "alice", 0)
    (lock,) = query(results, f"select lock from sessions where id = '{first['run_id']}'")[0]
    practice = results / "store" / json.loads(lock)["values_folder"] / PRACTICE
    sets = [
        v for case in load_task(judged.suite / first["task"]).visible_cases for v in read_pool(practice, case)
    ]
    known = " || ".join("(x[0] == {} && x[1] == {} && x[2] == {})".format(*v.inputs["x"]) for v in sets)
    generation(tmp_path / "dave", 1, kernel(32, f"y[i] = 3 * x[i] + ({known});"))
    (row,) = report("judge", judged.suite, tmp_path / "dave", "--results", results, "--device", "sim")[
        "solutions"
    ]
    assert row["verdict"] == "wrong_result"
    assert "right on some values" in row["reason"]
    assert "First: y[0]" in row["reason"]
    assert not [f for f in (results / row["run_id"]).rglob("*.json*") if "First: y[0]" in f.read_text()]


def test_kernelbenchs_result_files(judged):
    folder = judged.results / "kernelbench/alice_level_1"
    results = json.loads((folder / "eval_results.json").read_text())
    found = [
        (each["sample_id"], each["compiled"], each["correctness"], each["runtime"]) for each in results["1"]
    ]
    times = [sample(judged, "alice", number)["latency_ms"] for number in (0, 1)]
    assert found == [
        (0, True, True, pytest.approx(times[0])),
        (1, True, True, pytest.approx(times[1])),
        (2, True, False, -1),
        (3, False, False, -1),
    ]
    baseline = pytest.approx(sample(judged, "alice", 0)["baseline_ms"])
    assert json.loads((folder / "baseline_time_torch.json").read_text()) == {
        "level1": {"1_Affine.py": {"mean": baseline}, "3_Affine.py": {"mean": -1}}
    }


def test_a_refused_task_has_no_baseline_even_for_an_agent_that_did_not_answer_it(judged):
    baselines = json.loads((judged.results / "kernelbench/bob_level_1/baseline_time_torch.json").read_text())
    assert list(baselines["level1"]) == ["1_Affine.py", "3_Affine.py"]


def test_a_solution_that_can_no_longer_be_judged_keeps_no_earlier_trace(judged, tmp_path):
    results = shutil.copytree(judged.results, tmp_path / "results")
    write(tmp_path / "runs/carol/affine_i32/=wide.cu", "import torch\ndef run(x): return x")
    again = report("judge", judged.suite, tmp_path / "runs", "--results", results, "--device", "sim")
    assert [each["verdict"] for each in again["solutions"]] == ["unsupported"]
    assert (results / "traces/carol/affine_i32.jsonl").read_text() == ""


def test_traces_have_the_blocks_that_their_status_needs(judged):
    lines = (judged.results / "traces/carol/affine_i32.jsonl").read_text().splitlines()
    traces = {
        (each["solution"], each["workload"]["uuid"]): each["evaluation"] for each in map(json.loads, lines)
    }
    assert {key: (each["status"], "performance" in each) for key, each in traces.items()} == {
        ("=wide.cu", "w128"): ("PASSED", True),
        ("wrong.cu", "w37"): ("INCORRECT_NUMERICAL", False),
        ("wrong.cu", "w128"): ("INCORRECT_NUMERICAL", False),
    }
    speedup = pytest.approx(judged.rows["carol", "=wide.cu"]["speedup"])
    assert traces["=wide.cu", "w128"]["performance"]["speedup_factor"] == speedup
    assert traces["wrong.cu", "w37"]["correctness"]["max_absolute_error"] == 1


def test_a_solutions_text_stays_text_in_the_spreadsheet(judged):
    with (judged.results / "verdicts.csv").open(newline="") as file:
        assert "'=wide.cu" in [row["solution"] for row in csv.DictReader(file)]


def test_the_page_shows_each_reason_as_text(judged):
    with chromium() as browser:
        text = require_sound_page(browser, judged.results / "verdicts.html")
    assert "<script>document.title" in text
    assert [each["reason"] for each in judged.summary["solutions"] if each["reason"] not in text] == []


def test_bad_input_is_refused_before_anything_is_written(judged, tmp_path):
    results = ["--results", tmp_path / "results", "--device", "sim"]
    tasks = sorted(judged.suite.iterdir())
    for words, cause in (
        ([judged.suite / "level9*", judged.runs], "No task's folder matches"),
        ([judged.runs, judged.suite], "init --kernelbench"),
        ([judged.suite, tmp_path], "level_L_problem_ID_sample_S_kernel.py"),
        ([*tasks, judged.runs], "in quotes"),
        ([judged.suite, judged.runs, "--device-seconds", "soon"], "device_seconds"),
    ):
        assert cause in command("judge", *words, *results, exit_code=2).stderr
    assert not (tmp_path / "results").exists()
