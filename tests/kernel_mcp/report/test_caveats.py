"""The caveats of imported tasks, on their way to the pages of `judge` and `compare`."""

import json
from types import SimpleNamespace

import pytest

from harness.model.repairs import CaseRepair, Repairs, Rescale
from kernel_mcp.report.caveats import Caveats, caveats_table
from tests.kernel_mcp.judging.support import write
from tests.kernel_mcp.support import command, report

VECTOR = {"shape": ["n"], "dtype": "float32"}
DEFINITION = {
    "name": "rectify",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": VECTOR},
    "outputs": {"y": VECTOR, "zero": VECTOR},
    "reference": "def run(x):\n    return x.relu(), x - x\n",
}
KERNEL = """// @launch run<<<1, 100>>>(x, y, zero, n)
extern "C" __global__ void run(const float* x, float* y, float* zero, int n) {
  y[threadIdx.x] = fmaxf(x[threadIdx.x], 0);
  zero[threadIdx.x] = 0;
}
"""


def test_judge_and_compare_say_how_a_task_was_imported_repaired_and_warned_of(tmp_path):
    pytest.importorskip("torch")
    task, results = tmp_path / "rectify", tmp_path / "results"
    file = write(tmp_path / "published/definition.json", json.dumps(DEFINITION))
    write(file.with_name("workload.jsonl"), json.dumps({"uuid": "u", "axes": {"n": 100}}))
    command("init", "--definition", file, "--values", "x=uniform(0, 1)", "--out", task)
    write(task / "initial.cu", KERNEL)
    write(task / "task.toml", (task / "task.toml").read_text().replace("initial.py", "initial.cu"))
    write(tmp_path / "alice/k.cu", KERNEL)
    judged = report("judge", task, tmp_path / "alice", "--results", results, "--device", "sim")
    compared = report("compare", "--results", results, "--html", results / "compare.html")
    for document, page in ((judged, "verdicts.html"), (compared, "compare.html")):
        assert [note for note in document["notes"] if note.startswith("Not as published")] == [
            "Not as published, since locking changed their values or tolerance: rectify.",
            "Not as published, since they were imported on other terms: rectify.",
        ]
        for words in (
            "x=uniform(0, 1)",
            "was repaired",
            "an all-zero output would pass for zero",
        ):
            assert words in " ".join(document["task_caveats"]["rectify"])
            assert words in (results / page).read_text()


@pytest.mark.parametrize(
    ("cases", "is_repaired"),
    [
        ({0: CaseRepair(tolerances={"y": (1, 1)})}, True),
        ({0: CaseRepair(rescaled={"x": Rescale(factor=8)})}, True),
        ({0: CaseRepair(in_own_types=True), 1: CaseRepair(tolerances={"y": (1, 1)})}, False),
    ],
)
def test_a_task_is_as_published_if_only_its_holdout_or_its_references_precision_changed(cases, is_repaired):
    found = SimpleNamespace(
        cases=[SimpleNamespace(case_index=0)], warnings=(), repairs=Repairs(cases=cases, notes=())
    )
    assert Caveats.of(SimpleNamespace(calibration=found), ()).is_repaired == is_repaired


def test_tasks_that_share_a_caveat_share_its_row():
    texts = {"a": ["Shrunk.", "Loose."], "b": ["Shrunk.", "Loose."], "c": ["Shrunk."]}
    assert caveats_table(texts, 3).rows == [["all 3", "Shrunk."], ["a, b", "Loose."]]
