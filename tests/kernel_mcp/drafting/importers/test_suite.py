import functools
import json
import shutil
import time

import pytest

from harness.task import load_task
from kernel_mcp.drafting.importers.differences import read_differences
from kernel_mcp.drafting.importers.suite import SuiteEntry, write_suite
from tests.kernel_mcp.support import command

pytest.importorskip("torch")
SCALE = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x
batch_size, width = 1 << 20, 1 << 14
def get_inputs(): return [torch.rand(batch_size, width)]
def get_init_inputs(): return []
"""
DEEP = SCALE.replace("return 2 * x", "return self.layers(x)").replace(
    "    def forward",
    """    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.PReLU() for _ in range(1021)))
    def forward""",
)
PROBLEMS = {
    "level1/1_Scale_.py": SCALE,
    "level1/2_Broken.py": SCALE.replace("2 * x", "2 * y"),
    "level1/3_Crash.py": SCALE + "import os\nos.abort()\n",
    "level1/4_Needy.py": "import absent_package\n" + SCALE,
    "level1/10_Dropout.py": SCALE.replace("2 * x", "torch.nn.functional.dropout(x, 0.5, self.training)"),
    "level2/1_Noise.py": SCALE.replace("2 * x", "x + torch.randn_like(x)"),
    "level3/1_Deep.py": DEEP,
    "scripts/example.py": SCALE,
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for name, text in PROBLEMS.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return root


@pytest.fixture(scope="module")
def written(checkout, tmp_path_factory):
    out = tmp_path_factory.mktemp("tasks")
    return out, " ".join(command("init", "--kernelbench", checkout, "--out", out, exit_code=1).output.split())


def test_a_checkout_is_written_at_full_size_past_its_bad_problems(written):
    out, said = written
    names = ["level1_001_Scale", "level1_010_Dropout", "level2_001_Noise", "level3_001_Deep"]
    assert sorted(path.name for path in out.iterdir()) == names
    for text in (
        "[7/7]",
        "Wrote 4 of 7",
        "Install absent_package",
        "137.4 GB",
        "problem.py, line 4",
        "ended the process (Aborted)",
    ):
        assert text in said
    task = load_task(out / names[0])
    assert (task.benchmark.level, task.benchmark.problem, task.benchmark.name) == (1, 1, "1_Scale_.py")
    assert task.domain_fields == {"batch_size": 1 << 20}
    assert [str(case.values["x"]) for case in task.cases] == ["uniform(0, 1)", "normal(0, 1)"]
    assert (task.cases[0].buffers[-1].atol, task.cases[0].buffers[-1].rtol) == (1e-4, 1e-4)
    assert SCALE.strip() in task.description


def test_dropout_is_turned_off_and_other_randomness_is_named(written):
    out, said = written
    assert "in eval mode" in load_task(out / "level1_010_Dropout").description
    assert "Model.forward is random: it calls randn_like" in said


def test_a_task_keeps_how_it_differs_from_the_published_problem(checkout, written, tmp_path):
    assert read_differences(written[0] / "level1_001_Scale") == []
    assert "eval mode" in read_differences(written[0] / "level1_010_Dropout")[0]
    words = ["--size", "width=8", "--precision", "tf32", "--atol", 1e-4, "--values", "x=normal(0, 2)"]
    problem = checkout / "level1/1_Scale_.py"
    command("init", "--kernelbench", problem, "--as-published", "--out", tmp_path / "task", *words)
    assert read_differences(tmp_path / "task") == [
        "It has other sizes: width=8.",
        "Its precision is tf32.",
        "Its rtol is 0.01, in place of 0.0001.",
        "It has other values: x=normal(0, 2).",
    ]


def test_a_task_holds_1024_tensors(written):
    assert len(load_task(written[0] / "level3_001_Deep").cases[0].buffers) == 1024


def test_a_second_run_writes_only_what_is_missing(checkout, written, tmp_path):
    shutil.copytree(written[0] / "level1_001_Scale", kept := tmp_path / "level1_001_Scale")
    before = (kept / "task.toml").read_text()
    words = ["--out", tmp_path, "--level", 1, "--shrink", 2, "--json"]
    said = json.loads(command("init", "--kernelbench", checkout, *words, exit_code=1).stdout)
    assert [each["task"] for each in said["tasks"] if each["ok"]] == ["level1_010_Dropout"]
    assert (said["kept"], (kept / "task.toml").read_text()) == ([kept.name], before)
    (kept / "task.toml").unlink()
    assert "exists already" in command("init", "--kernelbench", checkout, *words, exit_code=2).output


def test_a_listing_takes_sizes_a_level_and_baselines(tmp_path):
    lines = [{"level_id": level, "task_id": 7, "ref_code": SCALE} for level in (1, 2)]
    (tmp_path / "all.json").write_text("\n".join(map(json.dumps, lines)))
    words = ["--level", 2, "--size", "batch_size=3", "--shrink", 64, "--baseline", "both", "--json"]
    said = command("init", "--kernelbench", tmp_path / "all.json", "--out", tmp_path / "tasks", *words).stdout
    (entry,) = json.loads(said)["tasks"]
    task = load_task(tmp_path / "tasks/level2_007")
    assert (entry["bytes"], task.initial.name, task.vendor.name) == (
        2 * 3 * 256 * 4,
        "initial.py",
        "torch.compile",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--level", 4], "no problem of level 4"),
        (["--size", "batchsize=2"], "No problem has a size 'batchsize'"),
        (["--values", "x=zeros"], "You may add only --atol, --rtol"),
        (["--max-workloads", 2], "is for --definition"),
    ],
)
def test_options_that_do_not_apply_are_refused(checkout, tmp_path, words, message):
    assert (
        message in command("init", "--kernelbench", checkout, "--out", tmp_path, *words, exit_code=2).output
    )
    assert not list(tmp_path.iterdir())


def test_a_problem_that_hangs_is_stopped(tmp_path):
    (result,) = write_suite(
        [SuiteEntry("slow", functools.partial(max, 1000, key=time.sleep))], tmp_path, limit_s=0.1
    )
    assert "still running after 0.1 s" in result.error
    assert not list(tmp_path.iterdir())
