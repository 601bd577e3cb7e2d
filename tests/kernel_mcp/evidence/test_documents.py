"""The field names are a contract with other people's scripts, so they are spelt out here."""

import hashlib
import json

import pytest

import kernel_mcp
from tests.kernel_mcp.support import AFFINE, MARKUP, kernel

FILES = {
    *("history.json", "summary.json", "config.json", "device.json", "calls.jsonl", "report.html"),
    *("best.cu", "best-case-0.json", "best-case-1.json", "heatmap.png", "heatmap.svg", "data", "profiles"),
    *(f"candidate-{iteration}.cu" for iteration in range(1, 8)),
}


def test_a_run_has_its_files_and_each_source_exactly(played):
    assert {path.name for path in played.folder.iterdir()} == FILES
    assert [(played.folder / f"candidate-{n}.cu").read_text() for n in range(1, 8)] == played.sources
    assert (played.folder / "best.cu").read_text() == played.sources[4]


def test_history_has_the_baseline_first_and_every_submission_with_every_field(played):
    history = played.evidence("history.json")
    assert [(e["iteration"], e["kernel_source"]) for e in history] == list(
        enumerate([kernel(1), *played.sources])
    )
    assert (history[2]["change_summary"], history[2]["hypothesis"]) == (
        f"[red]change 2\x1b[2J{MARKUP}",
        "idea 2",
    )
    for entry in history:
        assert entry["case_runs"]
        for run in entry["case_runs"]:
            assert run.keys() >= {
                "case_index",
                "purpose",
                "size_summary",
                "comparison_result",
                "validation_ok",
            }
            assert run["request"].keys() >= {"grid", "block", "shared_memory_bytes"}
            assert run["harness_result"].keys() >= {"ok", "stage", "error", "latency_ms", "compiler_log"}


def test_history_tells_a_pass_a_wrong_result_and_a_compile_error_apart(played):
    history = played.evidence("history.json")
    passed, (wrong,), (broken,) = history[5]["case_runs"][1], history[2]["case_runs"], history[3]["case_runs"]
    assert (passed["validation_ok"], passed["request"]["block"]) == (True, [32, 1, 1])
    assert passed["comparison_result"] == [{"output_index": 0, "ok": True, "mismatch_count": 0}]
    told = played.submissions[4]["cases"][0]["latency_ms"]
    assert passed["harness_result"]["latency_ms"] == pytest.approx(told, rel=1e-3)
    assert wrong["comparison_result"] == [{"output_index": 0, "ok": False, "mismatch_count": 1}]
    assert (broken["harness_result"]["ok"], broken["harness_result"]["stage"]) == (False, "compile")
    assert "oops" in broken["harness_result"]["compiler_log"]
    for failed in (wrong, broken):
        assert (failed["validation_ok"], failed["harness_result"]["latency_ms"]) == (False, None)


def test_the_summary_has_every_field_and_names_the_audited_winner(played):
    summary, history = played.evidence("summary.json"), played.evidence("history.json")
    expected = {
        "schema_version": 1,
        "run_id": "run-001",
        "agent": "local",
        "trust": "local",
        "status": "complete",
        "termination": "iteration_limit",
        "stop_reason": "the submissions budget is spent",
        "attempt_count": 7,
        "best_iteration": 5,
        "speedup_vs_reference": None,
        "device": played.evidence("device.json"),
        "budget": played.final["budget"],
    }
    assert {name: summary[name] for name in expected} == expected
    baseline_ms, best_ms = (history[n]["case_runs"][1]["harness_result"]["latency_ms"] for n in (0, 5))
    assert summary["best_geometric_mean_ms"] == pytest.approx(best_ms)
    assert (
        summary["speedup_vs_initial"]
        == summary["speedup_vs_baseline"]
        == pytest.approx(baseline_ms / best_ms)
    )
    assert [(case["case_index"], case["purpose"], case["latency_ms"]) for case in summary["cases"]] == [
        (0, "correctness", None),
        (1, "performance", pytest.approx(best_ms)),
    ]
    assert [change["iteration"] for change in summary["candidate_changes"]] == list(range(1, 8))
    assert (summary["audit"]["status"], summary["audit"]["checks"]["holdout"]) == ("passed", "passed")
    assert [row["iteration"] for row in summary["audit"]["rejected_leaders"]] == [6]
    assert summary["hashes"]["best"] == hashlib.sha256(played.sources[4].encode()).hexdigest()
    task_file = (AFFINE / "task.toml").read_bytes()
    assert summary["hashes"]["files"]["task.toml"] == hashlib.sha256(task_file).hexdigest()
    assert summary["cost"]["calls"] == len((played.folder / "calls.jsonl").read_text().splitlines())


def test_the_files_are_current_when_each_submission_is_answered(played):
    for count, (summary, history) in enumerate(played.summaries, 1):
        assert (
            summary["attempt_count"] == summary["budget"]["submissions"]["used"] == len(history) - 1 == count
        )
    assert [summary["best_iteration"] for summary, _ in played.summaries] == [1, 1, 1, 1, 5, 6, 5]
    assert [summary["status"] for summary, _ in played.summaries] == ["running"] * 6 + ["complete"]


def test_calls_holds_every_reply_about_the_session_as_it_was_given(played):
    calls = [json.loads(line) for line in (played.folder / "calls.jsonl").read_text().splitlines()]
    given = [json.loads(text) if text.startswith("{") else {"error": text} for text in played.heard[1:]]
    assert [call["reply"] for call in calls] == given
    assert (calls[1]["tool"], calls[1]["arguments"]["source"]) == ("compile", kernel(32))


def test_config_and_device_say_what_made_the_run(played):
    config = played.evidence("config.json")
    assert (config["version"], config["settings"]["device"]) == (kernel_mcp.__version__, "sim")
    assert config.keys() >= {"commit", "dirty", "client"}
    assert config["started_at"] < config["ended_at"]
    assert played.evidence("device.json").keys() >= {"name", "driver", "toolchain"}


def test_every_file_with_figures_from_the_simulator_says_so(played):
    for name in (name for name in FILES if name.endswith(".json")):
        document = played.evidence(name)
        for entry in document if isinstance(document, list) else [document]:
            assert (entry["timer"], "no GPU measurement" in entry["notice"]) == ("model", True), name
    assert "model" in (played.folder / "heatmap.svg").read_text()
