"""The comparison with KernelBench's checker, on stand-ins for the three checkouts."""

import json

import pytest

from benchmarks import published
from kernel_mcp.judging.model import UNREACHED
from tests.kernel_mcp.judging.support import write

CHECKER = """from types import SimpleNamespace as Fields
import importlib.util, litellm, os
torch = Fields(cuda=Fields(is_available=lambda: True))
def eval_kernel_against_ref(problem, solution, **settings):
    assert solution.split()[1] == problem
    importlib.util.find_spec("tqdm")  # As torch.compile does.
    if "crashes" in solution:
        os._exit(9)
    causes = {"correctness_issue": "Output mismatch"} if "wrong" in solution else {}
    return Fields(compiled=True, correctness=not causes, metadata=causes, runtime=1.0, ref_runtime=2.0)
"""
# For each problem: its solution, the published speed-up, and our verdict.
ENTRIES = {1: ("right", 3.0, "faster"), 2: ("racy", 2.0, "failed_audit"), 3: ("wrong", 0.5, "wrong_result")}


@pytest.fixture
def pool(tmp_path):
    listed = {}
    for number, (word, claimed, _) in ENTRIES.items():
        write(tmp_path / f"docs/assets/problems/l1_p{number}.py", f"p{number}")
        write(tmp_path / f"docs/assets/solutions/{word}.py", f"{word} p{number}")
        listed[f"Level 1: {number}_Conv2d"] = [{"display_name": "m", "torch_speedup": claimed, "file": word}]
    write(tmp_path / "docs/assets/data.json", json.dumps(listed))
    lines = [
        {"level_id": 2, "task_id": n, "ref_code": "q", "custom_code": code, "score_default": 9.0}
        for n, code in enumerate([None, "None", "crashes q"])
    ]
    write(tmp_path / "optimized_cuda_code/h100.json", "\n".join(map(json.dumps, lines)))
    return [*published.leaderboard(tmp_path), *published.cuda_l1(tmp_path)]


def test_a_seed_fixes_the_draw_and_a_larger_one_begins_with_it(pool, tmp_path):
    def drawn(name, among, count, seed):
        published.draw(tmp_path / name, among, count, seed)
        return [row["task"] for row in published.rows(tmp_path / name)]

    assert drawn("a", pool, 2, 0) == drawn("b", pool[::-1], 4, 0)[:2] != drawn("c", pool, 2, 1)


def test_the_report_counts_agreements_and_lists_each_disagreement(pool, tmp_path, capsys):
    def report(**changed):
        verdicts = {f"leaderboard_l1_p{n}": ("m", entry[2]) for n, entry in ENTRIES.items()}
        verdicts["cuda_l1_l2_p2"] = ("CUDA-L1", "runtime_error")
        solutions = [
            {"agent": agent, "task": task, "verdict": verdict, "reason": "Why."} | changed.get(task, {})
            for task, (agent, verdict) in verdicts.items()
        ]
        write(folder / "judged/verdicts.json", json.dumps({"solutions": solutions}))
        capsys.readouterr()
        return published.report(folder), capsys.readouterr().out

    folder = tmp_path / "draw"
    published.draw(folder, pool, 60, 0)
    write(tmp_path / "src/kernelbench/eval.py", CHECKER)
    published.peer(folder, tmp_path, 60)
    passed, said = report()
    assert passed
    counts, disagreements, speedups, *_ = (table.splitlines()[2:] for table in said.split("\n\n"))
    assert counts == ["| correct | 1 | 1 | 0 |", "| wrong | 0 | 1 | 0 |", "| did not run | 0 | 1 | 0 |"]
    assert disagreements == ["| m on leaderboard_l1_p2 | correct at 2.00×. | failed_audit. Why. | – |"]
    assert speedups == ["| as published | 3 | 2 | 1 |", "| by KernelBench's checker | 2 | 2 | 1 |"]
    assert not report(leaderboard_l1_p1={"verdict": "unsupported"})[0]
    assert "finished 3 of the 4" in report(leaderboard_l1_p1={"reason": UNREACHED.reason})[1]
