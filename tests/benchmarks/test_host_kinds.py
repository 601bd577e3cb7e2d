"""The kinds of host code, as far as they can be checked without a GPU."""

from benchmarks.host_kinds import GRAPHED, Ending, agrees, graph_spans_us, kinds
from harness.compile.languages import language_of
from harness.task import load_task


def test_each_kind_has_host_code_and_a_task_with_one_scored_case_and_one_holdout():
    assert len(kinds()) == 22
    assert {kind.name for kind in kinds()} >= set(GRAPHED)
    for kind in kinds():
        assert language_of(kind.path.read_text()) == {".cu": "cuda", ".py": "python"}[kind.path.suffix]
        assert [case.purpose for case in load_task(kind.task_folder).cases] == ["performance", "holdout"]


def test_only_the_kind_that_depends_on_values_may_be_refused_and_only_for_that():
    refusal = Ending("runtime_error", "It reads 4 bytes, and they depend on the inputs' values.")
    assert [kind.name for kind in kinds() if refusal.is_expected(kind)] == ["depends_on_values"]
    assert [kind.name for kind in kinds() if not Ending("ok").is_expected(kind)] == ["depends_on_values"]
    assert not any(Ending("runtime_error", "It crashed.").is_expected(kind) for kind in kinds())


def test_a_graph_s_span_runs_from_its_first_start_to_its_last_end_and_leaves_the_flush_out():
    def event(category, name, correlation, start, duration):
        return {
            "cat": category,
            "name": name,
            "args": {"correlation": correlation},
            "ts": start,
            "dur": duration,
        }

    trace = [
        {"name": "process_name", "args": {}},
        event("cuda_runtime", "cudaLaunchKernel", 1, 0, 3),
        event("cuda_runtime", "cudaGraphLaunch", 2, 4, 9),
        event("kernel", "flush", 1, 10, 40),
        event("gpu_memset", "Memset", 2, 51, 1),
        event("kernel", "long", 2, 53, 8),
        event("kernel", "short", 2, 54, 2),
    ]
    assert graph_spans_us(trace) == [10]


def test_two_times_agree_within_three_percent_or_one_microsecond():
    assert agrees(2.9, 2.0)
    assert agrees(102.9, 100.0)
    assert not agrees(3.1, 2.0)
    assert not agrees(96.0, 100.0)
